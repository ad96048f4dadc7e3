"""Reading recipes, matrices, prices and pins from YAML, and refusing what cannot work."""
