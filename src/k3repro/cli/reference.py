"""The `reference` commands: `capture`, `calibrate` and `show`."""

import json
from pathlib import Path
from typing import Any

import click

from k3repro.cli import options, server_options
from k3repro.core.errors import BadInput

_REPEATS = 3
_NOISE_COLUMNS = ["relation", "pass", "positions", "mean KL", "typical KL", "top-1", "measured on"]

_repeats = click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    help=f"How often to measure the noise.  [default: {_REPEATS}]",
)
_concurrency = click.option(
    "--concurrency",
    type=click.IntRange(0, 4096),
    help="Streams of the largest load, or 0 for none.  [default: up to 64]",
)


@click.group()
def reference() -> None:
    """Make, calibrate and describe reference logprobs."""


@reference.command()
@options.recipe
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write it.")
@options.endpoint
@options.overrides
@_repeats
@_concurrency
@options.as_json
def capture(as_json: bool, **given: Any) -> None:
    """Make a reference, from weights or a server that you trust."""
    from k3repro.core.reference import write_reference
    from k3repro.tasks.check.calibration import reference_from_server, reference_from_weights
    from k3repro.tasks.run.order import read_order

    path, repeats, streams = (
        options.writable(given["output"]),
        given["repeats"],
        given["concurrency"],
    )
    overrides = options.with_endpoint(given["overrides"], given["endpoint"])
    recipe = read_order(given["recipe"], overrides).recipe
    if recipe.server.endpoint:
        made = reference_from_server(recipe, repeats or _REPEATS, streams)
    elif repeats or streams:
        raise BadInput("--repeats and --concurrency measure a server's noise; add --endpoint URL")
    else:
        made = reference_from_weights(recipe)
    write_reference(path, made)
    _describe(path, as_json)


@reference.command()
@click.argument("file")
@click.argument("url")
@click.option(
    "--relation",
    required=True,
    type=click.Choice(server_options.OTHER_RELATIONS, case_sensitive=False),
    help="How the server differs from the one that gave the reference.",
)
@click.option(
    "-o", "--output", metavar="FILE", help="Where to write it. The default is to replace FILE."
)
@_repeats
@_concurrency
@server_options.access
@options.as_json
def calibrate(file: str, as_json: bool, **given: Any) -> None:
    """Add the noise of a server that is known to be correct."""
    from k3repro.core.reference import read_reference, write_reference
    from k3repro.tasks.check.calibration import calibrated
    from k3repro.tasks.check.target import connect

    known = read_reference(Path(file).expanduser())
    path = options.writable(given["output"] or file)
    target = connect(server_options.access_in(given))
    target.require_tokenizer_of(known)
    repeats, streams = given["repeats"] or _REPEATS, given["concurrency"]
    write_reference(path, calibrated(known, target, given["relation"], repeats, streams))
    _describe(path, as_json)


@reference.command()
@click.argument("file")
@options.as_json
def show(file: str, as_json: bool) -> None:
    """Describe a reference, and how a recipe names it."""
    _describe(Path(file).expanduser().absolute(), as_json)


def _describe(path: Path, as_json: bool) -> None:
    from k3repro.analysis.table import Table
    from k3repro.cli.output import print_json, print_mapping, print_table, print_text
    from k3repro.core.files import file_sha256
    from k3repro.core.reference import read_reference

    found = read_reference(path)
    sha256, positions = file_sha256(path), sum(len(probe.positions) for probe in found.probes)
    facts = found.model_dump(mode="json", exclude={"probes", "sha256", "noise", "setup"}) | {
        "id": found.id,
        "probes": [probe.name for probe in found.probes],
        "positions": positions,
        "top_k": found.top_k,
        "file_sha256": sha256,
    }
    if as_json:
        print_json(facts | {"path": str(path), "setup": found.setup, "noise": found.noise})
        return
    facts |= {"probes": ", ".join(probe.name for probe in found.probes)}
    facts |= (
        found.setup.model_dump(exclude={"settings"}) | found.setup.settings if found.setup else {}
    )
    print_mapping({name: str(value) for name, value in facts.items() if value}, as_json=False)
    rows = [
        [
            *(relation, kind, f"{noise.positions:,}", f"{noise.mean_kl:.3g}"),
            *(f"{noise.typical_kl:.3g}", f"{noise.top1_agreement:.1%}", noise.measured_on),
        ]
        for relation, passes in found.noise.items()
        for kind, noise in passes.items()
    ]
    print_text("" if rows else "noise: none has been measured\n")
    if rows:
        print_table(Table("Noise", _NOISE_COLUMNS, rows))
    print_text(
        "In a recipe, with this path or the URL at which you publish the file:\n\n"
        f"checks:\n  logits:\n    reference: {json.dumps(str(path), ensure_ascii=False)}\n"
        f'    reference_sha256: "{sha256}"'
    )


COMMANDS = (reference,)
