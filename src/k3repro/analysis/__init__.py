"""Conclusions drawn from stored runs."""
