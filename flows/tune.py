"""The `tune` flow: an arm's flags, searched by one run of `reproduce` for each candidate."""

from dataclasses import replace
from pathlib import Path

from prefect import flow

from k3repro.core.errors import BadInput, SettingsAtFault
from k3repro.core.outcome import RunNotValid
from k3repro.core.paths import home_dir
from k3repro.core.progress import log
from k3repro.flows.reproduce import reproduce
from k3repro.flows.support.run_state import progress_in_prefect
from k3repro.machines.folders import temporary_folder
from k3repro.tasks.doctor.steps import doctor
from k3repro.tasks.provision.steps import lock
from k3repro.tasks.tune.order import read_search
from k3repro.tasks.tune.session import Session, Tuned, write_recipe


@flow(name="tune", persist_result=False)
def tune(
    recipe: str | None = None,
    output: str | None = None,
    overrides: list[str] | None = None,
    arm: str | None = None,
    tries: list[str] | None = None,
    goal: str = "peak",
    budget: str | None = None,
) -> Tuned:
    """Search an arm's flags, and write the winning recipe. Started again, it goes on.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        output: The file to write. The default is tuned/SEARCH.yaml in the home.
        overrides: KEY=VALUE settings, as `--set` takes them.
        arm: The arm to tune.
        tries: FLAG=[A,B] for each flag, in place of the recipe's own search space.
        goal: peak, stream or slo.
        budget: The most time that the search may take, such as 2h.
    """
    with progress_in_prefect():
        order = read_search(recipe, overrides or (), arm, tries or (), goal, budget)
        _, site = doctor(order.recipe)
        order = replace(order, recipe=lock(order.recipe))  # Its id must not change with a pin.
        session = Session(order, home_dir(), site.machine)
    with temporary_folder("trial") as scratch:
        for candidate in session.candidates():
            log.info("%s", session.title(candidate))
            write_recipe(path := scratch / "trial.yaml", session.recipe_of(candidate))
            try:
                # A subflow could not begin without Prefect's server, which a search must outlive.
                record = reproduce.fn(str(path), shakedown=not candidate.changes)
            except RunNotValid as outcome:
                record = outcome.record
            except (BadInput, SettingsAtFault) as error:
                if not candidate.changes:
                    raise
                session.add_refusal(candidate, error)
                continue
            session.add(candidate, record)
    with progress_in_prefect():
        tuned = session.finish(Path(output or home_dir() / "tuned" / f"{order.id}.yaml").absolute())
        log.info("Wrote %s. %s", tuned.path, tuned.answer)
    return tuned
