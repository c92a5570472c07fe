"""The tests, the studies, and other programs' values."""
