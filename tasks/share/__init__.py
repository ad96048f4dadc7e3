"""Runs that leave a home or come into it: bundles, and other tools' results."""
