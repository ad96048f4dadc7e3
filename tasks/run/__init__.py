"""A run's journal: opening it, recording what it finds, and closing it."""
