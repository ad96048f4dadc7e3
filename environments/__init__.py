"""What is pinned: recipes, environments, models, hardware and locks, and their loader."""
