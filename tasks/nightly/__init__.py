"""Nightly: run a matrix's entries, bring their runs back, and tell how each ended."""
