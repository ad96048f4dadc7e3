description: Any server that speaks OpenAI's API, which you name with --endpoint.
engine: openai
runtime: host
vendor: unknown
