"""Which head counts work, as read in SGLang 0.5.17 and AITER 68e42f5f."""

from ..base import Refusal

BF16_KERNEL = (16, 128)
"""What `mla_prefill_fwd` takes."""

FP8_KERNEL = (1, 2, 4, 8, 10, 16, 32, 40, 64, 128)
"""What `mla_reduce_v1` takes for values 128 wide. It aborts the process on any other count."""

ACCEPTED = (4, 8, 16, 32, 64, 128)
"""What passes the backend's assertion, the concat kernel and the FP8 kernel alike."""

LATENT_WIDTH = 512
ROPE_WIDTH = 64
"""The BF16 kernel is assembled for these two widths. K3 has the second, but rotates nothing."""


def padded(heads: int) -> int:
    for count in BF16_KERNEL:
        if heads <= count:
            return count
    raise Refusal(f"AITER takes at most {BF16_KERNEL[-1]} heads a rank, not {heads}; raise tp-size")
