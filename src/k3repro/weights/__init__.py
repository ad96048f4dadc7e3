"""Finding, fetching and verifying models."""
