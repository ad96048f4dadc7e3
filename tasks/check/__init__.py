"""Check: the live server's output against a reference."""
