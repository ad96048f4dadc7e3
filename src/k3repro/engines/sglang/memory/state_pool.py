"""How SGLang sizes its pool of KDA states (`_handle_max_mamba_cache` in 0.5.17 and 0.5.23)."""

from dataclasses import dataclass

_MOST_REQUESTS = 2048
"""SGLang's own cap on running requests, for any cache of up to four whole contexts."""


@dataclass(frozen=True)
class StatePool:
    states: int
    """All that are allocated: the slots, one for padding, and those kept while verifying."""
    requests: int = 1
    """How many can run at once."""
    rings: int = 0
    """Replay buffers, of `ring_tokens` each."""
    ring_tokens: int = 0


@dataclass(frozen=True)
class StatePoolFlags:
    slots: int | None
    """None leaves it to SGLang, which then splits the pools' memory by `memory_ratio`."""
    requests: int | None
    slots_per_request: int
    verified_tokens: int
    """A state is kept for each of them. It is 0 without speculation, and with replay."""
    ring_tokens: int
    memory_ratio: float
    """Of these states to the token cache."""

    def pool(self, slots: int) -> StatePool:
        requests = min(self.requests or _MOST_REQUESTS, slots // self.slots_per_request)
        return StatePool(
            states=slots + 1 + (requests + 1) * self.verified_tokens,
            requests=requests,
            rings=slots + 1 if self.ring_tokens else 0,
            ring_tokens=self.ring_tokens,
        )

    def pool_in(self, pools_bytes: float, state_bytes: float, ring_token_bytes: float) -> StatePool:
        """`pools_bytes` is what the weights leave of the static share."""
        if self.slots is not None or not state_bytes:
            return self.pool(self.slots or self.slots_per_request)
        own_bytes = pools_bytes * self.memory_ratio / (1 + self.memory_ratio)
        slot_bytes = state_bytes + self.ring_tokens * ring_token_bytes
        verifying_bytes = state_bytes * self.verified_tokens
        each_bytes = slot_bytes + verifying_bytes / self.slots_per_request
        return self.pool(max(0, int((own_bytes - slot_bytes - verifying_bytes) // each_bytes)))
