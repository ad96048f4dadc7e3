"""A recipe's credentials reach the server or the download that needs them, and nothing else."""

import hashlib
import http.server
import json
import os
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from k3repro.analysis.bundles.pinned_recipe import repeatable_recipe
from k3repro.analysis.bundles.shareable import identity_of
from k3repro.cli import results
from k3repro.cli.options import with_endpoint
from k3repro.core.errors import BadInput
from k3repro.core.identity import recipe_parts
from k3repro.core.records import AS_STORED, RunRecord
from k3repro.engines.sglang.command import as_arguments
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.environments.loading.matrices import load_matrix
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command, run_to_end
from k3repro.runtimes.engine import inspect_engine
from k3repro.tasks.doctor.preflight import preflight
from k3repro.tasks.plan.commands import node_commands
from k3repro.tasks.provision.engine import describe_engine, provision_engine
from k3repro.tasks.share.bundles import export_run, import_bundle, verify_bundle
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.tasks.traffic.corpus import fetch_corpus
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles import fake_docker, records, whole_runs
from tests.doubles.credentials import MADE_UP, _new_process, files_with, forget  # noqa: F401

ON_HOST = f"environment={{runtime: host, interpreter: {sys.executable}}}"
SIGNED = f"https://example.org/data?sv=1&sig={MADE_UP}"
HASH = "a" * 64
ACCEPTED_BEFORE = [
    f"server.env.PGPASSWORD={MADE_UP}",
    f"arms.baseline.env={{REDIS_PASS: {MADE_UP}}}",
    f"environment.env.STORE=host=db password={MADE_UP}",
    f"server.env.SINK={SIGNED}",
    f"server.flags.watermark-keys={MADE_UP}",
    f"server.flags.extra-config={{redis_pass: {MADE_UP}}}",
    f"environment.container_options=[--env=PGPASSWORD={MADE_UP}]",
    f"corpus={{url: 'https://me:{MADE_UP}@example.org/c.txt', sha256: {HASH}}}",
    f"corpus={{url: '{SIGNED}', sha256: {HASH}}}",
    f"checks.logits={{reference: '{SIGNED}', reference_sha256: {HASH}}}",
    f"description=from {SIGNED}",
]


@pytest.mark.parametrize("override", ACCEPTED_BEFORE)
def test_what_was_accepted_before_still_loads_and_is_not_kept(override, progress):
    parameters = with_endpoint([override], None)
    recipe = load_recipe("cpu-smoke", parameters)
    assert "holds a credential" in progress[0]
    shown = [parameters, recipe.model_dump_json(), progress, node_commands(recipe, "baseline")]
    assert MADE_UP not in str(shown)
    assert load_recipe("cpu-smoke", [override]) == recipe


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([f"server.endpoint=http://example.org/v1?api_key={MADE_UP}"], "expected text of the form"),
        ([f"server.endpoint=ftp://me:{MADE_UP * 6}@example.org"], "expected text of the form"),
        ([f"server.env.PGPASSWORD=[{MADE_UP}]"], "expected text"),
        ([f"server.env.DB_PASSWORD={MADE_UP}"], "export DB_PASSWORD, and write ${DB_PASSWORD}"),
        (["server.env.DB_PASSWORD=${OTHER}"], "under its own name"),
        (["server.env.SGLANG_SIMULATE_ACC_LEN=${SGLANG_SIMULATE_ACC_LEN}"], "fake acceptance"),
        ([f"server.env.DB_PW={MADE_UP}", "arms.baseline.env.DB_PW=other"], "must hold no secret"),
    ],
)
def test_a_refusal_does_not_repeat_the_credential(overrides, said):
    with pytest.raises(BadInput) as refusal:
        load_recipe("cpu-smoke", overrides)
    assert said in str(refusal.value)
    assert MADE_UP not in str(refusal.value)


def test_ordinary_settings_are_neither_refused_nor_hidden(progress):
    env = {"SGLANG_MAX_DELAY_PASSES": "30", "SGLANG_NORM_PASS": "1", "OTHER": "${HOME}"}
    overrides = [f"server.env={json.dumps(env)}", "server.flags.bucket-time-to-first-token=[1, 2]"]
    assert with_endpoint(overrides, None) == overrides
    settings = load_recipe("cpu-smoke", overrides).settings("baseline")
    assert env.items() <= settings.env.items()
    assert (settings.flags["bucket-time-to-first-token"], progress) == ([1, 2], [])


def test_a_night_gives_prefect_no_credential(tmp_path):
    path = tmp_path / "m.yaml"
    entries = {
        name: {"recipe": "cpu-smoke", "overrides": [f"server.env.PGPASSWORD={value}"]}
        for name, value in (("written", MADE_UP), ("named", "${PGPASSWORD}"))
    }
    path.write_text(json.dumps({"entries": entries}))
    assert load_matrix(str(path)).planned("named").recipe.server.env["PGPASSWORD"]
    with pytest.raises(BadInput, match="Prefect would store it"):
        load_matrix(str(path)).planned("written")


def test_the_value_is_not_in_the_fingerprint(monkeypatch):
    def parts(value, written):
        monkeypatch.setenv("PGPASSWORD", value)
        recipe = load_recipe("cpu-smoke", [f"server.env.PGPASSWORD={written}"])
        return recipe_parts(recipe, records.MACHINE)

    assert parts(MADE_UP, "${PGPASSWORD}") == parts("another-one", "${PGPASSWORD}")
    assert parts("", MADE_UP) == parts("", "another-one")


def test_a_missing_value_stops_the_run_before_it_starts(toy, monkeypatch):
    monkeypatch.delenv("ODD", raising=False)
    with pytest.raises(BadInput, match=r"server\.env passes ODD, which is not set here"):
        preflight(load_recipe(str(toy), ["server.env.ODD=${ODD}"]))
    stored = load_recipe(str(toy), [f"server.env.ODD={SIGNED}", f"server.flags.db-pw={MADE_UP}"])
    preflight(stored)
    forget()
    with pytest.raises(BadInput, match=r"(?s)passes ODD.*db-pw was not stored"):
        preflight(with_overrides(stored, []))
    monkeypatch.setenv("ODD", SIGNED)
    preflight(with_overrides(stored, [f"server.flags.db-pw={MADE_UP}"]))


def with_fake_docker(tmp_path, monkeypatch):
    image, tool = "example.org/toy", tmp_path / "docker"
    (tmp_path / "images.json").write_text(json.dumps({image: {"env": {"PATH": os.defpath}}}))
    tool.write_text(f'#!/bin/sh\nexec {sys.executable} {fake_docker.__file__} "$@"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("FAKE_DOCKER", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    keys = f"image: {image}, interpreter: {sys.executable}, container_tool: docker"
    return f"environment={{runtime: container, {keys}}}"


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["venv", "host", "container"])
def test_a_variable_reaches_the_engine_and_not_its_log(runtime, toy, tmp_path, monkeypatch):
    chosen = {"venv": [], "host": [ON_HOST], "container": [with_fake_docker(tmp_path, monkeypatch)]}
    monkeypatch.setenv("SGLANG_ODD", MADE_UP)
    monkeypatch.setenv("REDIS_PASS", "not-passed")
    written = f"environment.env={{SGLANG_ODD: $SGLANG_ODD, PGPASSWORD: second{MADE_UP}}}"
    environment = load_recipe(str(toy), [*chosen[runtime], written]).environment
    engine = provision_engine(environment)
    code = (
        "import os; a, b = os.environ['SGLANG_ODD'], os.environ['PGPASSWORD'];"
        "print(a[::-1], b[::-1], os.environ.get('REDIS_PASS'), 'refused', a, b)"
    )
    command = engine.command("timeit", ["-n1", "-r1", code], environment.env, name="job")
    assert run_to_end(command, tmp_path / "log") == 0
    backwards = MADE_UP[::-1]
    said = f"{backwards} {backwards}dnoces None refused [redacted] [redacted]\n"
    assert (tmp_path / "log").read_text().startswith(said)
    assert MADE_UP not in str([command, inspect_engine(engine)])
    assert files_with(MADE_UP, tmp_path) == []


def test_a_slurm_node_gets_it_through_the_environment(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("PGPASSWORD", MADE_UP)
    recipe = load_recipe("wafer-b200", ["server.env.PGPASSWORD=${PGPASSWORD}"])
    engine = describe_engine(recipe.environment, probe=False)
    placed = Node("second").place(engine.command("m", [], recipe.server.env, name="rank"))
    assert {"--export=ALL", "--env=PGPASSWORD"} <= {*placed.argv}
    assert placed.inherited["PGPASSWORD"] == MADE_UP
    assert MADE_UP not in str(placed.argv)


def test_a_flag_gets_its_value_and_a_log_loses_it_even_in_pieces(tmp_path):
    recipe = load_recipe("cpu-smoke", [f"server.flags.db-pw={MADE_UP}"])
    code = (
        "import os, sys, time; word = sys.argv[1].encode(); os.write(2, word[::-1] + word[:12]);"
        "time.sleep(0.1); os.write(1, word[12:] + b' end'); sys.exit(7)"
    )
    flag = as_arguments({"db-pw": recipe.server.flags["db-pw"]})
    assert run_to_end(Command([sys.executable, "-c", code, *flag]), tmp_path / "log") == 7
    assert (tmp_path / "log").read_text() == f"{MADE_UP[::-1]}=wp-bd----db-pw=[redacted] end"


def test_a_signed_url_is_downloaded(monkeypatch):
    asked, data = [], b"Text that only this test downloads."

    class Store(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(data)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://me:{MADE_UP}@127.0.0.1:{server.server_port}/c.txt?sig={MADE_UP}"
        override = f"corpus={{url: '{url}', sha256: {hashlib.sha256(data).hexdigest()}}}"
        corpus = load_recipe("cpu-smoke", [override]).corpus
        path = fetch_corpus(corpus)
    assert (path.read_bytes(), asked) == (data, [f"/c.txt?sig={MADE_UP}"])
    forget()
    assert fetch_corpus(corpus) == path
    path.unlink()
    with pytest.raises(BadInput, match="was not stored"):
        fetch_corpus(corpus)


def stored_before(home):
    """A run with credentials in every place in which an earlier release kept them."""
    run = whole_runs.open_run(home)
    data = run.record.model_dump(mode="json")
    data["recipe"]["server"]["env"]["PGPASSWORD"] = MADE_UP
    data["recipe"]["server"]["flags"]["db-pw"] = MADE_UP
    data["recipe"]["corpus"] = {"name": f"data-sv-1-sig-{MADE_UP}", "url": SIGNED, "sha256": HASH}
    data["launches"][0] |= {"env": {"PGPASSWORD": MADE_UP}, "command": ["x", "--db-pw", MADE_UP]}
    data["error"] = f"the database refused {MADE_UP}"
    record = RunRecord.model_validate_json(json.dumps(data), context=AS_STORED)
    run.record = record.model_copy(update={"identity": identity_of(record)})
    info = run.folder.server_info_path(record.launches[0])
    info.parent.mkdir(parents=True)
    info.write_text(json.dumps({"note": f"uses {MADE_UP}"}))
    forget()
    return whole_runs.close(whole_runs.measure(run), "failed")


def bundle_holds_it(path):
    return any(MADE_UP.encode() in data for data in whole_runs.files_of(path).values())


@pytest.mark.slow
def test_an_earlier_run_opens_and_shows_no_credential(home, tmp_path):
    folder = stored_before(home)
    before = folder.record_path.read_bytes()
    assert MADE_UP.encode() in before
    shown = CliRunner().invoke(results.show, ["latest", "--json"]).stdout
    assert json.loads(shown)["error"] == "the database refused [redacted]"
    refresh_warehouse(home)
    assert MADE_UP not in shown + str(query(home, "FROM runs").rows)
    export_run(folder, tmp_path / "out.zip")
    assert not bundle_holds_it(tmp_path / "out.zip")
    assert verify_bundle(tmp_path / "out.zip").problems == []
    assert folder.record_path.read_bytes() == before
    # The same recipe, run today, goes on with its series.
    today = whole_runs.open_run(
        tmp_path, f"server.env.PGPASSWORD={MADE_UP}", f"server.flags.db-pw={MADE_UP}"
    )
    assert today.record.identity == folder.read().identity


@pytest.mark.slow
def test_an_earlier_bundle_verifies_and_is_passed_on_without_them(home, tmp_path):
    folder, old, new = stored_before(tmp_path / "theirs"), tmp_path / "a.zip", tmp_path / "b.zip"
    export_run(folder, old)
    stored = RunRecord.model_validate_json(folder.record_path.read_bytes(), context=AS_STORED)
    stored = stored.model_copy(update={"shared": True})
    info = Path("server_info/1-baseline.json")
    as_it_was = {
        "run.json": stored.model_dump_json(),
        "recipe.yaml": repeatable_recipe(stored),
        str(info): (folder.path / info).read_text(),
    }
    whole_runs.rezip(old, whole_runs.files_of(old) | {k: v.encode() for k, v in as_it_was.items()})
    assert import_bundle(home, old).outcome == "added"
    assert import_bundle(home, old).outcome == "present"
    export_run(find_run(home, stored.run_id), new)
    assert (bundle_holds_it(old), bundle_holds_it(new)) == (True, False)
    assert verify_bundle(new).problems == []


@pytest.mark.slow
def test_a_log_loses_what_the_server_found_by_itself(home):
    run = whole_runs.measure(whole_runs.open_run(home))
    log = run.folder.server_log(run.record.launches[0])
    log.parent.mkdir(parents=True)
    log.write_bytes(b"\xff 1%\r 2%\nredis://:" + MADE_UP.encode() + b"@cache refused\n")
    whole_runs.close(run).read()
    assert log.read_bytes() == b"\xff 1%\r 2%\nredis://[redacted]@cache refused\n"
