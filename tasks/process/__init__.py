"""Child processes that cannot outlive the run. Every step starts its children here."""
