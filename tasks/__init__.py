"""One subpackage a step: plain typed code, and a thin `steps` module of Prefect tasks."""
