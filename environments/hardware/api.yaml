# For a hosted API. Set `accelerator` to the provider's name, which its prices then go by.
accelerator: API
vendor: unknown
