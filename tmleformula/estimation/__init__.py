"""From nuisance predictions to estimates that carry their influence values."""
