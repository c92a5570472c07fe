"""The hazards of an event and of censoring."""
