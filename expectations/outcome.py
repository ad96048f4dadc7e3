"""A run's gates, its cells' trust, and its status."""

from datetime import UTC, datetime

from k3repro.core.progress import step
from k3repro.core.records import RunRecord, Status
from k3repro.core.trust import OWED_SINCE_RULES, failures, outstanding, with_trust
from k3repro.warehouse.cell_file import read_requests
from k3repro.warehouse.folder import RunFolder


def gated(run: RunRecord, folder: RunFolder, stopped_as: Status | None) -> RunRecord:
    """The record as it is finally stored. `stopped_as` is None for a run that ran to its end."""
    if stopped_as is None and run.lost_arms:
        last = {launch.arm: launch.error for launch in run.launches if launch.error}
        errors = (f"arm {arm} has no cell: {last.get(arm)}" for arm in run.lost_arms)
        run, stopped_as = run.model_copy(update={"error": "\n".join(errors)}), "failed"
    with step(f"Running the gates on {len(run.cells)} cells"):
        # Great Expectations takes seconds to import, and most commands never gate anything.
        from k3repro.expectations.frames import cell_subject, run_subject
        from k3repro.expectations.runner import run_gates

        cells = (
            cell_subject(
                cell,
                run.recipe.workloads[cell.key.workload],
                read_requests(folder.cell_path(cell.key)),
                run.fixes,
                run.recipe.leeway(run.recipe.workloads[cell.key.workload]),
            )
            for cell in run.cells
        )
        gates = run_gates([run_subject(run, ran_to_its_end=stopped_as is None), *cells])
    run = with_trust(run.model_copy(update={"gates": tuple(gates)}))
    status, error = stopped_as or ("quarantined" if failures(run) else "valid"), run.error
    if status == "valid" and run.rules_version >= OWED_SINCE_RULES and (owed := outstanding(run)):
        status, error = "failed", f"checks could not be made: {'; '.join(owed)}"
    update = {"status": status, "error": error, "finished_at": datetime.now(UTC)}
    return run.model_copy(update=update)
