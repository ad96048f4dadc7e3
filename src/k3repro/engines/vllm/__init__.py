"""All that knows vLLM's flags, routes and logs. It was read from vLLM 0.35.0."""
