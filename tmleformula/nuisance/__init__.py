"""The outcome regression, the propensity and the chance of being observed, as predictions."""
