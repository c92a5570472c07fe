"""A censored time: its columns, its horizons, and the intervals that it is cut into."""
