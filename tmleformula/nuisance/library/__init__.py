"""The super learner's library."""
