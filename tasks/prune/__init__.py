"""What the cache and the home hold, and removing what is not needed."""
