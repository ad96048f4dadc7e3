"""Serve: start, watch and stop one arm's server."""
