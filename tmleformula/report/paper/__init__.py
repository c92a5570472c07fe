"""The tables that a paper prints."""
