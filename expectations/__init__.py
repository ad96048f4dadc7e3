"""What must hold: Great Expectations suites as JSON, and their runner."""
