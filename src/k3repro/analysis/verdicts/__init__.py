"""Verdicts: whether runs bear out published claims."""
