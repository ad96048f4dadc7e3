"""Prepare: fetching all that a run will need, before the GPUs are rented."""
