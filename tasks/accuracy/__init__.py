"""Whether a server answers questions rightly, and recalls a long prompt."""
