"""The Prefect plumbing that the flows stand on."""
