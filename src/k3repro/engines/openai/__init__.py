"""OpenAI's API, with what SGLang, vLLM and llama.cpp add to it."""
