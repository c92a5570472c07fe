"""A robustness appendix: the main estimate, and then the same under other choices."""
