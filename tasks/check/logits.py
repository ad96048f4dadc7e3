"""The logit checks of an idle SGLang against a reference, with no run around them."""

from collections.abc import Iterator

from k3repro.core.check_records import DECODE, PREFILL, CheckRecord
from k3repro.core.check_specs import LogitCheck
from k3repro.core.records import LaunchRecord
from k3repro.core.reference import Reference
from k3repro.tasks.check.client import SglangClient, served_setup
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.probes import prompts_of
from k3repro.tasks.check.scoring import CheckResult
from k3repro.tasks.check.suite import Suite
from k3repro.tasks.serve.api import Api


def check_logits(
    api: Api, launch: LaunchRecord, check: LogitCheck | None, reference: Reference | None
) -> Iterator[CheckRecord]:
    """Yield each check as it ends. One that could not run is skipped, never passed."""
    if check is None or reference is None:
        reason = "the recipe has no checks.logits"
        blank = CheckRecord(arm=launch.arm, launch=launch.number, name="", outcome="skipped")
        for name in (PREFILL, DECODE):
            yield blank.model_copy(update={"name": name, "reason": reason})
        return
    setup, prompts = served_setup(api.server_info()), prompts_of(reference)
    examination = Examination(SglangClient(api), setup, prompts, reference, reference.top_k, 1)
    for drawn in Suite(examination, check, launch.arm, launch.number).idle():
        if isinstance(drawn, CheckResult) and drawn.record.name.startswith("logits"):
            yield drawn.record.model_copy(update={"rows_in": None})
