"""Plan: what a recipe would run, without starting or downloading anything."""
