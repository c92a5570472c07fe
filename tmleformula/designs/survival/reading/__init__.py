"""A censored time: its columns, who is at risk when, and its horizons."""
