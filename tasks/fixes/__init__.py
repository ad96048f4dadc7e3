"""Fixes: probed before the weights are fetched, and proven in every launch."""
