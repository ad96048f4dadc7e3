"""Provision: the engine and the weights."""
