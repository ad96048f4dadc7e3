"""Searching an arm's flags: what to try next, and how a trial is made and read."""
