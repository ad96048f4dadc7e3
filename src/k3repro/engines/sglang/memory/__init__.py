"""How SGLang shares out a GPU's memory, worked out from a model's configuration."""
