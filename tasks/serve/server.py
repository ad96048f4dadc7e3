"""A server that is ready, and what it really resolved."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from k3repro.core.records import LaunchRecord
from k3repro.core.workloads import Workload
from k3repro.tasks.fixes.reports import Reports
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.server_log import ServerLog

# When a scheduler dies, its streams break some seconds before the main process exits.
DYING_S = 20
# Before this release, `max_total_num_tokens` is one rank's share of a cache that DCP shards.
_COUNTS_ALL_SHARDS = (0, 5, 21)


@dataclass(frozen=True)
class Server:
    launch: LaunchRecord
    api: Api
    info: dict[str, Any]
    reports: Reports | None = None
    log: ServerLog | None = None
    """An endpoint has neither."""

    @property
    def running_request_cap(self) -> int | None:
        """How many requests the server really runs at once, over all data-parallel ranks."""
        states = self.info.get("internal_states") or [{}]
        caps = [state.get("effective_max_running_requests_per_dp") for state in states]
        return None if None in caps else sum(caps)

    @property
    def token_capacity(self) -> int | None:
        """The most tokens that the KV cache can hold, counting every rank that adds to it."""
        pool = self.info.get("max_total_num_tokens")
        replicas = len(self.info.get("internal_states") or [{}])
        return int(pool * replicas * self._uncounted_shards) if pool else None

    @property
    def _uncounted_shards(self) -> int:
        with suppress(InvalidVersion):
            if Version(str(self.info.get("version"))).release >= _COUNTS_ALL_SHARDS:
                return 1
        return int(self.info.get("dcp_size") or 1)

    @property
    def longest_request_tokens(self) -> int | None:
        limits = (self.info.get("max_req_input_len"), self.info.get("context_length"))
        return min(filter(None, (*limits, self.token_capacity)), default=None)

    def why_not_at_once(self, workload: Workload, concurrency: int) -> str | None:
        """Requests that do not fit would queue, and the figure would claim a load never run."""
        cap, capacity = self.running_request_cap, self.token_capacity
        if cap is not None and concurrency > cap:
            return f"the server runs at most {cap} requests at once; raise max-running-requests"
        if capacity is not None and workload.longest_input_tokens >= capacity:
            return f"the server's cache of {capacity:,} tokens cannot hold its longest prompt"
        if capacity is not None and concurrency * workload.held_tokens > capacity:
            fitting = capacity // workload.held_tokens
            return (
                f"the server's cache of {capacity:,} tokens holds {fitting} such requests at once"
            )
        return None

    def require_alive(self) -> None:
        self.api.server_info(timeout_s=min(DYING_S, self.api.timeout_s))
