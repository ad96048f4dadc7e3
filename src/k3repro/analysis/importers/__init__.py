"""Other tools' results, in this project's units and definitions."""
