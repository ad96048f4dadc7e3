"""The ways to install an engine and to run code in its interpreter: venv, container and host."""
