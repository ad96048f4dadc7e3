"""Regressions: whether a night is worse than the history of its series."""
