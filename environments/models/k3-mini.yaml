# Kimi K3's architecture at toy size, with seeded random weights. What it writes means nothing.
generator: k3-mini
# With this seed, no token of the probes is so near a tie between experts that rounding could
# decide it. A test holds that when a size changes.
seed: 1
context_tokens: 4096
# The whole of its config.json, apart from the token ids and the data type.
config:
  architectures: [KimiK3LinearForCausalLM]
  model_type: kimi_linear
  vocab_size: 512
  # SGLang's kernel for attention residuals works in tiles of 1024.
  hidden_size: 1024
  # The fewest that give attention residuals both a block of two layers and a second block.
  num_hidden_layers: 3
  attn_res_block_size: 2
  max_position_embeddings: 4096
  rms_norm_eps: 1.0e-5
  tie_word_embeddings: false

  # As many heads as each of eight GPUs has of K3's 96.
  num_attention_heads: 12
  num_key_value_heads: 12
  q_lora_rank: 64
  kv_lora_rank: 64
  qk_nope_head_dim: 32
  qk_rope_head_dim: 16
  v_head_dim: 32
  # Unused, but transformers would take 1024 / 12 for it, and refuse an odd size.
  head_dim: 16
  mla_use_nope: true
  mla_use_output_gate: true
  linear_attn_config:
    num_heads: 12
    head_dim: 32
    short_conv_kernel_size: 4
    use_full_rank_gate: true
    gate_lower_bound: -5.0
    # Counted from 1. Only one is KDA, because a CPU runs its kernels in Triton's interpreter.
    kda_layers: [1]
    full_attn_layers: [2, 3]

  hidden_act: situ
  activation_situ_beta: 4.0
  activation_situ_linear_beta: 25.0
  first_k_dense_replace: 1
  intermediate_size: 256
  num_experts: 8
  num_experts_per_token: 2
  num_shared_experts: 1
  num_expert_group: 1
  topk_group: 1
  moe_intermediate_size: 64
  moe_renormalize: true
  moe_router_activation_func: sigmoid
  routed_scaling_factor: 2.446
  routed_expert_hidden_size: 64
  latent_moe_use_norm: true
