"""The logit checks of an idle server against a reference, with no run around them."""

from k3repro.engines.sglang.server_info import served_setup
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.probes import prompts_of
from k3repro.tasks.check.suite import Suite


def check_logits(api, launch, check, reference):
    setup = served_setup(api.server_info())
    examination = Examination(api, setup, prompts_of(reference), reference, reference.top_k, 1)
    for drawn in Suite(examination, check, launch.arm, launch.number).idle():
        if drawn.record.name.startswith("logits"):
            yield drawn.record
