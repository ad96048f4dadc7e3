"""Gate: whether a run's data can be trusted."""
