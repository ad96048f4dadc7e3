"""A small model with Kimi K3's architecture: its seeded files, and a plain forward pass."""
