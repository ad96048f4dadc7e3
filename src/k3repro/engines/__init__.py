"""The engines. All that knows one's flags, routes, logs or metrics lies in its own folder."""
