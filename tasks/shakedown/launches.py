"""Launching arms on dummy weights, through the very code that launches them for a run."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from k3repro.core.errors import ServerError
from k3repro.core.paths import home_dir
from k3repro.core.progress import log, step
from k3repro.core.records import ProbeRecord, WeightsRecord
from k3repro.core.secrets import redact_text
from k3repro.engines.client import Unsupported
from k3repro.engines.remedies import LaunchFailure
from k3repro.machines.site import Site
from k3repro.runtimes.engine import Engine
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.launch import launched_server
from k3repro.tasks.serve.server import Server
from k3repro.tasks.shakedown.outcome import ArmOutcome, Verdict
from k3repro.tasks.shakedown.trials import Trials
from k3repro.tasks.traffic.material import Material
from k3repro.warehouse.folder import RunFolder
from k3repro.weights.model_files import Models, fetch_metadata


def logs_folder(name: str) -> Path:
    """Outside the runs, so that nothing of it reaches the warehouse or a bundle."""
    return home_dir() / "shakedowns" / name


class Shakedown:
    """It works on a copy of the run that is never opened, and so stores no record."""

    def __init__(self, run: Run, engine: Engine, site: Site, material: Material) -> None:
        recipe = run.recipe
        self._models = Models(
            *(
                _small_files(fetch_metadata(model, tokenizer=model is recipe.model), material)
                for model in recipe.models
            )
        )
        self._run = Run(RunFolder(logs_folder(run.record.run_id)), run.record, run.machine_lock)
        self._run.budget = run.budget
        self._engine, self._site, self._material = engine, site, material
        # Those that are meant to die have the least to show.
        self._arms = sorted(
            run.record.pending_arms, key=lambda arm: bool(recipe.arms[arm].expect_failure)
        )
        self.abandoned = threading.Event()
        """Another thread may set it. The server then ends, and its arm has no outcome."""

    @property
    def logs(self) -> Path:
        return self._run.folder.progress_log.parent

    def outcomes(self) -> Iterator[ArmOutcome]:
        """Each comes once its server has ended."""
        # A resumed run's earlier attempt would show its errors and fallbacks again.
        for path in self.logs.glob("server-*"):
            path.unlink()
        for arm in self._arms:
            if self.abandoned.is_set():
                return
            if cause := self._run.record.why_arm_cannot_run(arm):
                yield ArmOutcome(arm=arm, outcome="skipped", error=cause)
            elif outcome := self._shake(arm):
                yield self._without_optional_fixes(outcome)

    def _without_optional_fixes(self, outcome: ArmOutcome) -> ArmOutcome:
        """A probe runs a fix alone. Its first meeting with the whole model is a launch."""
        run, arm = self._run, outcome.arm
        spec, probes = run.recipe.arms[arm], run.record.probes
        is_begun = any(cell.key.arm == arm for cell in run.record.cells)  # Its settings are fixed.
        if outcome.outcome != "unexplained" or spec.expect_failure or is_begun:
            return outcome
        applied = (probe.name for probe in probes if probe.arm == arm and probe.verdict != "failed")
        blamed = outcome.model_copy(
            update={"passes_without": tuple(filter(spec.can_run_without, applied))}
        )
        run.set_probes(with_failed_fixes(probes, blamed))
        try:
            if not blamed.passes_without or run.record.why_arm_cannot_run(arm):
                return outcome
            log.info("Arm %s failed. Trying it without %s", arm, ", ".join(blamed.passes_without))
            without = self._shake(arm)
        finally:
            run.set_probes(probes)
        if not without or without.outcome != "passed":
            return outcome
        log.info("It passed. Trying it as it was, since its first failure may have been chance")
        again = self._shake(arm)
        return blamed if again and again.outcome == "unexplained" else again or outcome

    def _shake(self, arm: str) -> ArmOutcome | None:
        run, failure = self._run, None
        survived: list[str] = []
        warnings: list[str] = []
        try:
            with launched_server(
                run,
                arm,
                self._engine,
                self._site,
                self._models,
                dummy_weights=True,
                abandoned=self.abandoned,
            ) as server:
                self._send_trials(server, survived, warnings)
        except ServerError as error:
            failure = error if isinstance(error, LaunchFailure) else LaunchFailure(str(error))
            if self.abandoned.is_set():
                return None
        expected = run.recipe.arms[arm].expect_failure
        if expected and not failure:
            warnings.append(f'the server was meant to die of "{expected}", and did not')
        explanation = failure and failure.diagnosis.explanation
        launch = run.record.launches[-1].number
        return ArmOutcome(
            arm=arm,
            outcome=_verdict(failure, expected),
            survived=tuple(survived),
            warnings=tuple(warnings),
            error=redact_text(str(failure)) if failure else None,
            cause=explanation.name if explanation else None,
            remedies=failure.remedies if failure else (),
            fallbacks=tuple(one for one in run.record.fallbacks if one.launch == launch),
        )

    def _send_trials(self, server: Server, survived: list[str], warnings: list[str]) -> None:
        trials = Trials(self._run.record.served_recipe, server, self._material)
        for trial in trials:
            if self.abandoned.is_set():
                raise ServerError("it was abandoned")
            try:
                with step(f"Sending {trial.what}"):
                    trial.send()
            except Unsupported as refusal:
                log.info("  left out, since %s", refusal)
            except ServerError as error:
                raise ServerError(f"on {trial.what}, {error}") from error
            else:
                survived.append(trial.what)
        server.require_alive()
        warnings += trials.left_out


def with_failed_fixes(probes: Sequence[ProbeRecord], outcome: ArmOutcome) -> list[ProbeRecord]:
    """As if the probes of the fixes that it passes without had failed."""
    cause = (outcome.error or "").partition("\n")[0]
    failed = {"verdict": "failed", "evidence": f"the shakedown passed only without it: {cause}"}
    return [
        probe.model_copy(update=failed)
        if probe.arm == outcome.arm and probe.name in outcome.passes_without
        else probe
        for probe in probes
    ]


def _verdict(failure: LaunchFailure | None, expected: str | None) -> Verdict:
    if failure is None:
        return "passed"
    if expected:  # Such an arm has no cells, so however it dies, the run has nothing to lose.
        seen = expected in (failure.diagnosis.first_error or "")
        return "expected_failure" if seen else "unexplained"
    return "failed" if failure.diagnosis.holds_for_any_weights else "unexplained"


def _small_files(folder: Path, material: Material) -> WeightsRecord:
    return WeightsRecord(
        path=str(folder),
        revision=None,
        sha256=None,
        tokenizer_sha256="",
        size_bytes=None,
        vocab_size=material.vocab_size,
    )
