"""Bundles: a closed run as one file that can be published."""
