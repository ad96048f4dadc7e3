"""Writes the manual's tables of commands, keys and columns from the code. `make docs` runs it."""
