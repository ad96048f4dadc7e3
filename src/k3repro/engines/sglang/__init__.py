"""SGLang: its flags, its routes, its logs and its use of memory."""
