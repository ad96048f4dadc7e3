repo: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
size_bytes: 272437573
context_tokens: 8192
config: {model_type: llama, hidden_size: 576, num_hidden_layers: 30, vocab_size: 49152}
