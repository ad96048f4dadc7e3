"""The only code that runs in the engine's interpreter.

It is copied to the cache as the package `k3repro_engine`, so it uses relative imports, imports
nothing from the orchestrator, and supports Python 3.10.
"""
