"""The logit checks of an idle server against a reference, with no run around them."""

from k3repro.engines.sglang.server_info import resolved
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.probes import prompts_of
from k3repro.tasks.check.suite import Suite


def check_logits(api, launch, check, reference):
    server, prompts = resolved(api.server_info()), prompts_of(reference)
    examination = Examination(
        api, server.setup, prompts, reference, reference.top_k, 1, chunk_tokens=server.chunk_tokens
    )
    for drawn in Suite(examination, check, launch.arm, launch.number).idle():
        if drawn.record.name.startswith("logits"):
            yield drawn.record
