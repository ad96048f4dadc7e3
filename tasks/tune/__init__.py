"""Searching an arm's flags, where each candidate costs a launch."""
