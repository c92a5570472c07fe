"""Score tests for the curves and products that a fitted GLM lacks."""
