"""The report: one HTML file that works offline, and a Markdown summary of it."""
