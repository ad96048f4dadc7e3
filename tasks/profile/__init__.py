"""Profiling a server, outside its timed cells."""
