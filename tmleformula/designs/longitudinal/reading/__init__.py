"""From a long table to each unit's history."""
