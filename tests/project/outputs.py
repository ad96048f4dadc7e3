"""What a release gives to programs: its columns, `--json` keys and series, one thing a line.

With that release installed, `python -m tests.project.outputs columns|keys|series` prints them.
"""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from k3repro.cli.main import cli
from k3repro.core.identity import identify
from k3repro.core.progress import log
from k3repro.core.records import MachineRecord
from k3repro.environments.loading.loader import load_recipe
from k3repro.warehouse import database
from k3repro.warehouse.query import query
from k3repro.warehouse.saved import saved_queries
from tests.doubles import fake_engine, fake_sglang, records
from tests.project.stored import FIXTURES, unpack


def columns(home):
    database.update(home)
    for (view,) in query(home, "SHOW TABLES").rows:
        yield ["view", view, *query(home, f"FROM {view}").columns]
    for name in saved_queries():
        yield ["query", name, *query(home, name).columns]


def series(_home):
    for path in sorted((FIXTURES / "recipes").iterdir()):
        recipe = load_recipe(str(path))
        gpus = {"gpu_count": 8 * recipe.nodes, "node_count": recipe.nodes}
        machine = MachineRecord(accelerator=recipe.hardware.accelerator, **gpus)
        machine = records.MACHINE if recipe.hardware.vendor == "cpu" else machine
        draft = records.WEIGHTS if recipe.draft else None
        yield [path.name, identify(recipe, machine, records.ENGINE, records.WEIGHTS, draft).series]


def keys(home):
    """`run` prints what `show` does, and `prepare` what `lock` does: names, with their values."""
    run = unpack("format-2", home)
    toy, bundle = fake_engine.write_recipe(home / "toy"), home / "bundle.zip"
    reference = toy.with_name("reference.json")
    server = fake_sglang.Server(fake_sglang.parse([]))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    commands = {
        "plan": ["wafer-mi355x"],
        "doctor": [toy],
        "list": [],
        "show": ["latest"],
        "query": ["runs"],
        "compare": [records.stored(home, f"20260102-030405-{name}").run_id for name in "ab"],
        "cost": [],
        "verdict": [],
        "report": ["-o", home / "report.html"],
        "export": ["latest", "-o", bundle],
        "verify": [bundle],
        "import": [bundle],
        "rebuild": [],
        "accept": [run.name, "--reason", "It is meant"],
        "bench": [server.url, "--requests", 4, "--input-tokens", 8, "--output-tokens", 4],
        "check": [server.url, "--reference", reference],
        "reference show": [reference],
    }
    try:
        for name, arguments in commands.items():
            words = [*name.split(), *map(str, arguments), "--json"]
            with patch.multiple(log, handlers=[], propagate=log.propagate):
                done = CliRunner().invoke(cli, words, standalone_mode=False, catch_exceptions=False)
            yield [name.replace(" ", "-"), *dict.fromkeys(paths(json.loads(done.stdout)))]
    finally:
        server.shutdown()
        server.server_close()


def paths(value, above=""):
    """Such as `arms[].memory`. What lies under `parts` and the like is the stored run's own."""
    if isinstance(value, list):
        for item in value:
            yield from paths(item, f"{above}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (path := f"{above}.{key}".lstrip(".").replace(" ", "_"))
            if key not in ("parts", "flags", "env"):
                yield from paths(item, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= dict.fromkeys(("K3REPRO_HOME", "K3REPRO_CACHE", "K3REPRO_LOCK_DIR"), folder)
        for line in globals()[sys.argv[1]](Path(folder)):
            print(*line)
