"""Prefect flows and their deployments. Flows only wire tasks."""
