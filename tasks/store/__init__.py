"""Store: a run from its first record to the warehouse."""
