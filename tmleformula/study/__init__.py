"""The contract of a design, and the one way in which every design is run."""
