"""A treatment that changes over time, in a table with a row for each unit and period."""
