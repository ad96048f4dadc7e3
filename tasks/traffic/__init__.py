"""The prompts of every kind of workload."""
