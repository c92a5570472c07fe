"""Standard errors for any estimator that is written as equations. See docs/method/inference.md."""
