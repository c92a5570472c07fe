"""From formula text to roles and terms, and from terms to design matrices.

This is the only layer that imports formulaic.
"""
