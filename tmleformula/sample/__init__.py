"""From a user's table to one validated `Sample`. Every check on the data is here."""
