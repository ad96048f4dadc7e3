"""`tune` from the command line, on the fake engine and on real SGLang."""

import json

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.warehouse.query import query
from tests.real_engines import ONE_THREAD
from tests.support import BIN, background, k3repro, sets, wait_until

pytestmark = pytest.mark.slow


def outcomes(tuned):
    return [(one["purpose"], one["changes"], bool(one["lost"])) for one in tuned["trials"]]


def test_a_killed_search_goes_on_past_a_crash_and_a_refusal(prefect_api, toy, home, tmp_path):
    written, log = tmp_path / "tuned.yaml", tmp_path / "tune.log"
    tries = ("crash-streams=2", "no-such-flag=1", "gap-s=[0.001]")
    arguments = ["tune", toy, *sets("server.flags.gap-s=0.05"), "-o", written]
    arguments += [word for one in tries for word in ("--try", one)]
    with background([BIN / "k3repro", *arguments], log) as first:
        wait_until(lambda: "Trial 3" in log.read_text() or first.poll() is not None, 120)
        assert first.poll() is None, log.read_text()
        first.kill()

    again = k3repro(*arguments, "--json")

    assert again.returncode == 0, again.stderr
    tuned, quick = json.loads(again.stdout), {"gap-s": 0.001}
    assert outcomes(tuned) == [
        ("start", {}, False),
        ("try", {"crash-streams": 2}, True),
        ("try", {"no-such-flag": 1}, True),
        ("try", quick, False),
        ("confirm", quick, False),
        ("confirm-start", {}, False),
    ]
    assert again.stderr.count("was measured in run") == 2
    assert tuned["changes"] == quick and tuned["gain"]["low"] > 2
    recipe = load_recipe(str(written))
    assert recipe.settings("baseline").flags["gap-s"] == 0.001
    assert recipe.flag_sources("baseline")["gap-s"] == "tuned"
    hashes = dict(query(home, "SELECT run_id, prompts_sha256 FROM runs WHERE search > ''").rows)
    start, _, _, tried, winner, start_again = (hashes.get(t["run_id"]) for t in tuned["trials"])
    assert start == tried != winner == start_again
    assert query(home, "FROM loads").rows == []
    assert "never a trial" in k3repro("show", "latest").stderr


@pytest.mark.engine
@pytest.mark.long
def test_on_sglang_a_planted_flag_is_undone_and_the_recipe_runs(
    run_flow, user_cache, home, tmp_path
):
    written = tmp_path / "tuned.yaml"
    planted = sets(
        ONE_THREAD,
        "server.flags.chunked-prefill-size=8",
        "workloads.sweep={concurrency: [2], output_tokens: 4, requests_per_stream: 1}",
        "checks.logits={under_load: false, probes: 1, decode_tokens: 4}",
    )
    tries = ("--try", "quantization=awq", "--try", "chunked-prefill-size=2048")

    done = k3repro("tune", "cpu-smoke", *planted, *tries, "-o", written, "--json", timeout=1500)

    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert tuned["changes"] == {"chunked-prefill-size": 2048}, tuned
    crashed = tuned["trials"][1]
    assert crashed["lost"] and crashed["run_id"]
    record = run_flow(written)
    assert record.status == "valid" and record.recipe.trial is None
    assert record.run_id in k3repro("show", "latest").stdout
