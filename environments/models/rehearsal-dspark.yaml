# A DSpark draft for the model `rehearsal`. It guesses well only while it has that model's seed.
extends: rehearsal
generator: rehearsal-draft
config:
  architectures: [Qwen3DSparkModel]
  num_hidden_layers: 1
  layer_types: [sliding_attention]
  num_target_layers: 2
  target_layer_ids: [0]
  block_size: 7
  mask_token_id: 163839
  markov_head_type: vanilla
  # The model's hidden size, since the head is made of the model's two matrices.
  markov_rank: 16
