"""Standard errors for any estimator that is written as equations. See "The engine" in method.md."""
