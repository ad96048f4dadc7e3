"""Doctor: what can be found wrong before anything is fetched or started."""
