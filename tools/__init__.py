"""Scripts for working on k3repro. They are no part of the package."""
