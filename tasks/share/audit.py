"""Working out again all that a shared run says of itself, from its raw records."""

from collections.abc import Iterator
from contextlib import contextmanager

from ruamel.yaml import YAML

from k3repro.analysis.bundles.pinned_recipe import LOCK, RECIPE, locked_packages, recipe_document
from k3repro.analysis.bundles.raw_files import cell_problems, disagreements
from k3repro.analysis.bundles.shareable import identity_of
from k3repro.core.identity import differences
from k3repro.core.reasons import Exclusion
from k3repro.core.records import RULES_VERSION, RunRecord
from k3repro.core.reference import read_reference
from k3repro.environments.loading.packages import read_lock
from k3repro.expectations.outcome import gated
from k3repro.tasks.share.audit_checks import check_problems
from k3repro.warehouse.folder import RunFolder


def audit(folder: RunFolder, run: RunRecord) -> list[str]:
    """Each thing that does not follow from the records."""
    problems = list(_shape_problems(run))
    if problems or run.origin == "imported":
        return problems

    @contextmanager
    def reading(what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Anybody may have written these files.
            problems.append(f"{what} cannot be worked out: {type(error).__name__}: {error}"[:300])

    problems += _identity_problems(run)
    with reading(RECIPE):
        problems += _repeat_problems(folder, run)
    for cell in run.cells:
        with reading(f"cell {cell.key}"):
            problems += cell_problems(folder, run, cell)
    for check in run.checks:
        with reading(f"check {check.name} of launch {check.launch}"):
            problems += check_problems(folder, run, check)
    with reading("the gates"):
        problems += _gate_problems(folder, run)
    return problems


def _shape_problems(run: RunRecord) -> Iterator[str]:
    recipe, launches = run.recipe, {launch.number: launch.arm for launch in run.launches}
    if not run.shared or run.status == "running" or not run.finished_at:
        yield "its record is not that of a closed run, as `k3repro export` writes it"
    if not 1 <= run.rules_version <= RULES_VERSION:
        yield f"it was judged by rules {run.rules_version}, which only a later k3repro can apply"
    keys = [cell.key for cell in run.cells]
    if len(set(keys)) < len(keys) or len({(c.launch, c.name) for c in run.checks}) < len(
        run.checks
    ):
        yield "it lists a cell or a check twice"
    if any(key.arm not in recipe.arms or key.workload not in recipe.workloads for key in keys):
        yield "a cell's arm or workload is not in its recipe"
    if (run.origin == "imported") != bool(run.provenance):
        yield f"it is given as {run.origin}, which does not fit its provenance"
    elif run.origin == "imported":
        claimed = run.checks or run.gates or run.identity
        marked = all(not c.trusted and c.exclusion is Exclusion.IMPORTED for c in run.cells)
        if claimed or not marked or any(cell.samples for cell in run.cells):
            yield "it is another tool's, and so can have no check, gate or trusted cell"
    else:
        pairs = [(cell.launch, cell.key.arm) for cell in run.cells]
        pairs += [(check.launch, check.arm) for check in run.checks]
        pairs += [(crash.launch, crash.arm) for crash in run.crashes]
        if any(launches.get(number) != arm for number, arm in pairs):
            yield "a cell, a check or a crash belongs to no launch of its arm"


def _identity_problems(run: RunRecord) -> Iterator[str]:
    machine, stored, found = run.machine, run.identity, identity_of(run)
    if machine.nodes or machine.gpu_count or machine.node_count:
        gpus = sum(len(node.gpus) for node in machine.nodes)
        counts = {"gpu_count": gpus, "node_count": len(machine.nodes)}
        yield from disagreements("the machine", dict(machine), counts)
    if stored and found:
        changes = list(differences(stored.parts, found.parts))
        yield from (f"the fingerprint's part is not the record's: {change}" for change in changes)
        if not changes:
            hashes = found.model_dump(exclude={"parts"})
            yield from disagreements("the run", dict(stored), hashes)
    elif stored or run.cells:
        yield "it lacks its fingerprint, or what that is made of"


def _repeat_problems(folder: RunFolder, run: RunRecord) -> Iterator[str]:
    if YAML(typ="safe", pure=True).load(folder.path / RECIPE) != recipe_document(run):
        yield f"{RECIPE} is not the recipe that was run"
    locked, lock = locked_packages(run), folder.path / LOCK
    if lock.exists() and not read_lock(lock).items() <= locked.items():
        yield f"{LOCK} is not the lock that was installed"
    used = {check.reference_id for check in run.checks if check.reference_id}
    if used and read_reference(folder.reference_path).id not in used:
        yield "reference.json is not the reference that the checks used"


def _gate_problems(folder: RunFolder, run: RunRecord) -> Iterator[str]:
    again = gated(run, folder, run.status if run.status in ("failed", "interrupted") else None)
    stored, found = ({(g.name, g.cell, g.outcome) for g in one.gates} for one in (run, again))
    for name, cell, outcome in sorted(stored ^ found, key=str):
        how = "is given as" if (name, cell, outcome) in stored else "works out as"
        yield f"gate {name} on {cell or 'the run'} {how} {outcome}"
    for cell_stored, cell_found in zip(run.cells, again.cells, strict=True):
        if cell_stored.excluded_by != cell_found.excluded_by:
            given, due = (one.excluded_by or "trusted" for one in (cell_stored, cell_found))
            yield f'cell {cell_stored.key} is given as "{given}", but the records give "{due}"'
        elif cell_stored.exclusion != cell_found.exclusion:
            yield f"cell {cell_stored.key} has another kind of exclusion than the records give"
    yield from disagreements("the run", {"status": run.status}, {"status": again.status})
