"""Benchmark: timed cells against a live server."""
