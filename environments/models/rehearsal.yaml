# A Qwen3 with seeded random weights, and nothing large but its vocabulary and its context.
generator: rehearsal
seed: 1
context_tokens: 262144
config:
  architectures: [Qwen3ForCausalLM]
  model_type: qwen3
  # As in Kimi K3.
  vocab_size: 163840
  hidden_size: 16
  intermediate_size: 32
  # A draft reads what enters the second.
  num_hidden_layers: 2
  num_attention_heads: 2
  num_key_value_heads: 1
  head_dim: 8
  max_position_embeddings: 262144
  rms_norm_eps: 1.0e-6
  tie_word_embeddings: false
  # So a prompt's cost grows only with its length.
  use_sliding_window: true
  sliding_window: 64
  layer_types: [sliding_attention, sliding_attention]
