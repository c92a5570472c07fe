"""A long table, read into units, periods and cohorts."""
