repo: RadixArk/Kimi-K3-DSpark
# The revision of July 27, trained at a context of 4k tokens. Its weights were replaced on July 31,
# the day of Wafer's post, which names no revision. The one of August 1, with YaRN for long
# contexts, is 56ce616ad7486f0e96cbb51ef23ed5a1bce1d92d.
revision: eb03982e58d4fb79bcfc099e902158f562e2e27b
sources: {revision: assumed}
# model.safetensors, its one shard.
size_bytes: 4498585858
