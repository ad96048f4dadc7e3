import pytest

from k3repro.core.errors import BadInput
from k3repro.environments.loading.catalog import shipped
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.environments.loading.packages import read_lock

MINE = """\
extends: cpu-smoke
team: Équipe 1
workloads:
  sweep:
    concurrency: [1, 8]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(content, *overrides):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "mine.yaml").write_bytes(data)
        return load_recipe("mine.yaml", overrides)

    return write_and_load


def refusal(function, *arguments):
    with pytest.raises(BadInput) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", shipped("recipe"))
def test_shipped_recipes_load_and_survive_storage(name):
    recipe = load_recipe(name.upper())
    assert recipe.name == name
    assert with_overrides(recipe, []) == recipe


def test_extending_changes_only_what_is_written(load):
    recipe, smoke = load(MINE), load_recipe("cpu-smoke")
    assert (recipe.name, recipe.team) == ("mine", "Équipe 1")
    assert recipe.workloads["sweep"].concurrency == [1, 8]
    assert recipe.workloads["sweep"].input_tokens == smoke.workloads["sweep"].input_tokens
    assert (recipe.model, recipe.environment) == (smoke.model, smoke.environment)


def test_overrides_reach_every_part(load, tmp_path):
    recipe = load(
        MINE,
        "workloads.sweep.concurrency=2",
        "workloads.long={input_tokens: 900, output_tokens: 1, concurrency: [1]}",
        "model.path=.",
        "model.revision=1234567",
        "arms.tuned.flags.--Chunked_Prefill_Size=512",
        "arms.tuned.flags.disable-overlap-schedule=false",
        "arms.tuned.flags.loader-config={threads: 2}",
        "arms.tuned.flags.loader-config.buffered=true",
        "server.env.RATIO=1.10",
        "team=R&D: team #2",
        "checks.logits.max_logprob_error=1e-2",
    )
    assert recipe.workloads["sweep"].concurrency == [2]
    assert list(recipe.workloads) == ["sweep", "long"]
    assert (recipe.model.path, recipe.model.revision) == (str(tmp_path), "1234567")
    assert recipe.arm_order == ["tuned", "baseline"]
    tuned = recipe.settings("tuned")
    assert tuned.flags["chunked-prefill-size"] == 512
    assert tuned.flags["loader-config"] == '{"buffered": true, "threads": 2}'
    assert (
        "disable-overlap-schedule" in recipe.settings("baseline").flags.keys() - tuned.flags.keys()
    )
    assert tuned.env["RATIO"] == "1.10"
    assert recipe.team == "R&D: team #2"
    assert recipe.checks.logits.max_logprob_error == 0.01


def test_null_removes_a_key(load):
    recipe = load(MINE, "arms.tuned={}", "arms.baseline=null", "checks.logits=null")
    assert (list(recipe.arms), recipe.checks.logits) == (["tuned"], None)


def test_another_repository_inherits_no_revision(load):
    model = load(MINE, "model.repo=someone/other").model
    assert (model.name, model.revision, model.context_tokens) == ("other", "main", None)


def test_paths_start_from_the_file_that_holds_them(tmp_path):
    (tmp_path / "base" / "weights").mkdir(parents=True)
    (tmp_path / "base" / "m.yml").write_text("path: weights\n")
    (tmp_path / "base" / "r.yml").write_text("extends: cpu-smoke\nmodel: m.yml\n")
    (tmp_path / "top.yaml").write_text("extends: base/r.yml\n")
    model = load_recipe(str(tmp_path / "top.yaml")).model
    assert (model.name, model.path, model.repo) == ("m", str(tmp_path / "base" / "weights"), None)


@pytest.mark.parametrize(
    "saved",
    [
        MINE.encode("utf-8-sig"),
        MINE.encode("utf-16"),
        MINE.replace("\n", "\r\n").encode(),
        MINE.replace("\n", "\r").encode(),
        f"---\n# mine\n{MINE}\n\n".encode(),
        MINE.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        MINE.replace("cpu-smoke", "CPU-Smoke").encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "CR", "decorated", "no-break spaces", "letter case"],
)
def test_a_file_as_people_save_it(load, saved):
    assert load(saved) == load(MINE)


def test_anchors_and_merge_keys(load):
    recipe = load(MINE + "arms:\n  a: &a {flags: {x: 1}, env: {Y: 1}}\n  b: {<<: *a, env: {}}\n")
    assert (recipe.arms["b"].flags, recipe.arms["b"].env) == ({"x": 1}, {})


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("    concurency: [1]", 'mine.yaml:6: unknown key "concurency"; did you mean "concurrency"?'),
        ("    concurrency: [2]", 'mine.yaml:6: duplicate key "concurrency", first given at mine.yaml:5'),
        ("    repeats: many", 'mine.yaml:6: workloads.sweep.repeats: expected a whole number, got "many"'),
        ("    repeats: true", "mine.yaml:6: workloads.sweep.repeats: expected a whole number"),
        ("    repeats: 0", "mine.yaml:6: workloads.sweep.repeats: expected at least 1, got 0"),
        ("    sampling: {top_p: .nan}", "mine.yaml:6: workloads.sweep.sampling.top_p: expected"),
        ("    input_tokens: 2040", "mine.yaml:6: workloads.sweep.input_tokens: 2,040 tokens in and 16"),
        ("  other: {input_tokens: 1, output_tokens: 1}", 'mine.yaml:6: workloads.other lacks the key "concurrency"'),
        ("  ../up: {}", "mine.yaml:6: workloads.../up: a name has up to 64 letters"),
        ("\tseed: 1", "mine.yaml:6: not valid YAML: a tab is used"),
        ("seed: !!python/name:os.system", "mine.yaml:6: the tag"),
        ("model: smollm2-135m", 'mine.yaml:6: unknown model "smollm2-135m"; did you mean'),
        ("model: {path: nowhere}", "mine.yaml:6: model.path: there is no folder"),
        ("hardware: {vendor: amd}", "is built for cpu"),
        ("arms:\n  tuned:", 'mine.yaml:7: "tuned" has no value and removes nothing; write `tuned: {}`'),
        ("server: {flags: {port: 1}}", "mine.yaml:6: server.flags.port: k3repro manages this flag"),
        ("server: {flags: {tp-size: 1, tp_size: 2}}", 'mine.yaml:6: duplicate key "tp-size"'),
        ("server: {flags: {x: [[1]]}}", "mine.yaml:6: server.flags.x: expected text, a finite number"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_with_its_line(load, added, message):
    assert message in refusal(load, f"{MINE}{added}\n")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "--set seed: write it as KEY=VALUE"),
        ("sed=1", '--set sed: unknown key "sed"; did you mean "seed"?'),
        ("workloads.swep=null", 'did you mean "sweep"?'),
        ("workloads.swep.repeats=1", 'did you mean "sweep"?'),
        ("workloads.sweep.concurrency=1,8", "expected a list, such as [1, 8]"),
        ("workloads.sweep.concurrency.0=2", "is a list; give all of it"),
        ("workloads.sweep.concurrency=[2, 2]", "a level is listed twice"),
        ("server.flags.context-length=64", "--set server.flags.context-length: server.flags"),
        ("workloads.sweep.concurrency=32", "32 streams at once need max-running-requests of 32"),
        ("workloads.sweep={input_tokens: 1900, concurrency: 8}", "need max-total-tokens of 15,328"),
        ("model.path=~nobody-at-all/x", "there is no folder"),
        ("server.host=999.1.1.1", "not an IPv4 address"),
        ("arms.baseline=null", "arms: expected at least 1 entry"),
    ],
)
def test_a_bad_override_is_named(override, message):
    assert message in refusal(load_recipe, "cpu-smoke", [override])


@pytest.mark.parametrize(
    "override",
    [
        "server.env.HF_TOKEN=hunter2",
        "server.flags.api-key=hunter2",
        "server.flags.loader-config={api_key: hunter2}",
        "server.env.HEADERS=Authorization=Bearer hunter2",
        "server.env.INDEX=https://me:hunter2@example.org",
    ],
)
def test_a_secret_is_refused_and_not_echoed(override):
    message = refusal(load_recipe, "cpu-smoke", [override])
    assert "must hold no secret" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected lines of `key: value`"),
        ("extends: mine.yaml", "leads in a circle"),
        ("team: é".encode("latin-1"), "mine.yaml:1: this is not UTF-8"),
        ("#" * 300_000, "larger than the limit of 256 KiB"),
        ("a: " + "[" * 600, "mine.yaml"),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n+1}: &a{n+1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 20,000 values",
        ),
    ],
    ids=["empty", "circle", "latin-1", "huge", "deep", "alias bomb"],
)  # fmt: skip
def test_an_unusable_file(load, content, message):
    assert message in refusal(load, content)


def test_an_unknown_recipe():
    assert 'did you mean "cpu-smoke"?' in refusal(load_recipe, "cpu-smok")


def test_locks(tmp_path):
    path = tmp_path / "lock.txt"
    path.write_bytes(b"\xef\xbb\xbf# pins\r\nPy_YAML == 6.0  # why\r\n\r\ntorch==2.13.0+cpu")
    assert read_lock(path) == {"py-yaml": "6.0", "torch": "2.13.0+cpu"}
    path.write_text("torch==2.13.0\nsglang>=0.5\n")
    assert "lock.txt:2: expected an exact version" in refusal(read_lock, path)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("server.env.SGLANG_SIMULATE_ACC_LEN=7", "fake acceptance or routing"),
        ("arms.tuned.env.SGLANG_DSPARK_SIMULATE_FOLD=1", "fake acceptance or routing"),
        ("hardware=mi300x", "is built for gfx950, but hardware mi300x is gfx942"),
        ("nodes=3", "the 8 ranks of arm tuned cannot be shared out over 3 nodes"),
        ("environment.runtime=venv", "this runtime needs environment.lock"),
        ("environment.digest=abc", "expected text of the form"),
        ("environment.container_options=[--env=HF_TOKEN=hunter2]", "must hold no secret"),
        ("server.endpoint=https://me:hunter2@example.org", "use K3REPRO_API_KEY"),
        (
            "arms.tuned.fixes=[topk-renorm]",
            'unknown fix "topk-renorm"; did you mean "top-k-renorm"?',
        ),
        (
            "checks.logits.reference=transformers",
            "kimi-k3 is too large for its reference to be computed",
        ),
        ("server.flags.nnodes=2", "use nodes"),
    ],
)
def test_a_deployment_that_cannot_work(override, message):
    found = refusal(load_recipe, "wafer-mi355x", [override])
    assert message in found
    assert "hunter2" not in found


def test_another_image_inherits_no_digest():
    current = ["environment=rocm-current"]
    assert load_recipe("wafer-mi355x", current).environment.digest
    mine = load_recipe("wafer-mi355x", [*current, "environment.image=example.org/mine:1"])
    assert mine.environment.digest is None
