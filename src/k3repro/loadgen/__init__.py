"""The streaming load generator. It knows no engine: a dialect says how requests are answered."""
