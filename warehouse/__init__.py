"""Storage only: run folders, and the DuckDB file that is built from them."""
