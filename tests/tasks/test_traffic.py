import hashlib
import http.server
import json
import threading
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3repro.core.errors import BadInput, DownloadError, ServerError
from k3repro.core.workloads import CellKey, Corpus, Workload
from k3repro.engines.sglang.client import SglangClient
from k3repro.environments.loading.loader import load_recipe
from k3repro.loadgen.random_prompts import prompts_sha256, random_prompts
from k3repro.tasks.provision.engine import provision_engine
from k3repro.tasks.traffic.cells import cell_prompts, longest_prompt
from k3repro.tasks.traffic.corpus import corpus_passages
from k3repro.tasks.traffic.material import Material
from k3repro.tasks.traffic.preparation import prepare_material, tokenised
from k3repro.tasks.traffic.prompt import shared_starts, traffic_sha256
from k3repro.weights.model_files import fetch_metadata
from tests.doubles.corpus import PASSAGES, write_corpus

FAMILIES = pytest.mark.parametrize("family", ["random", "text"])
SEED = [0, "w", 1]


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves a corpus, and tokenises by bytes. Like SGLang, it matches a special token in any text."""

    def do_GET(self):
        self.answer(b"One?\n\nTwo?" if self.path == "/c.txt" else None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" in body:
            chat = "".join(
                f"<{m['role']}>{'~' * (m['role'] != 'user')}{m['content']}$"
                for m in body["messages"]
            )
            tokens = list(f"{chat}<assistant>".encode())
        else:
            tokens = [list(text.replace("<|end|>", "\0").encode()) for text in body["prompt"]]
        self.answer(
            json.dumps({"tokens": tokens}).encode() if self.path == "/v1/tokenize" else None
        )

    def answer(self, data):
        self.send_response(200 if data else 404)
        self.end_headers()
        self.wfile.write(data or b"")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def material(url):
    return Material(1000, tokenised(PASSAGES, SglangClient(url, 30).tokenizer))


def cell(material, streams=8, count=None, **keys):
    rate = keys.get("rate", [None])[0]
    workload = Workload(
        **{"input_tokens": 400, "output_tokens": 20, "concurrency": [streams]} | keys
    )
    key = CellKey(arm="a", workload="w", concurrency=None if rate else streams, rate=rate, repeat=1)
    return cell_prompts(material, workload, key, SEED, count)


def spelled(ids):
    return bytes(ids.tolist()).decode()


def test_plain_random_prompts_keep_their_tokens_and_hash():
    prompts = cell(Material(1000))
    assert traffic_sha256(prompts) == prompts_sha256(random_prompts(SEED, 16, 400, 1000))
    assert {prompt.shared_tokens for prompt in prompts} == {0}


def test_every_machine_sends_the_same_traffic(material):
    kinds = [{"prompts": "text"}, {"turns": 3, "shared_prefix_tokens": 50}, {"rate": [0.5]}]
    assert [traffic_sha256(cell(material, **keys))[:12] for keys in kinds] == [
        "baca9168b892",
        "15e6620b4ec6",
        "1c5ccc46a152",
    ]


def test_text_is_varied_and_ends_in_a_whole_task(material):
    texts = [spelled(prompt.token_ids) for prompt in cell(material, prompts="text")]
    assert {len(text) for text in texts} == {400}
    assert all(text.startswith("<user>") and text.endswith("$<assistant>") for text in texts)
    tasks = [text.removesuffix("$<assistant>").rpartition("\n\n")[2] for text in texts]
    assert len(set(tasks) & set(PASSAGES)) == len({text[6] for text in texts}) == 16


def test_text_does_not_repeat_while_the_corpus_lasts(material):
    keys = {"input_tokens": 5000, "shared_prefix_tokens": 2000, "turns": 3, "output_tokens": 100}
    for prompt in cell(material, 2, prompts="text", **keys):
        assert max(map(spelled(prompt.token_ids).count, PASSAGES)) == 1


@FAMILIES
def test_a_turn_continues_the_one_before(material, family):
    prompts = cell(material, 2, prompts=family, turns=3, turn_tokens=90, shared_prefix_tokens=100)
    assert [len(prompt.token_ids) for prompt in prompts] == [400, 510, 620] * 4
    assert [prompt.follows for prompt in prompts] == [False, True, True] * 4
    assert [prompt.shared_tokens for prompt in prompts] == [400, 510, 510] * 4
    assert shared_starts([prompt.token_ids for prompt in prompts[::3]]) == [100] * 4
    if family == "text":
        turn = spelled(prompts[1].token_ids[400:])
        assert (turn[0], turn[20:27]) == ("~", "$<user>") and turn.endswith("?$<assistant>")


@FAMILIES
def test_a_mix_is_apportioned_and_arrives_at_its_rate(material, family):
    mix = [
        {"input_tokens": n, "output_tokens": n // 10, "weight": w}
        for n, w in ((100, 0.1), (200, 0.3), (300, 0.3))
    ]
    prompts = cell(material, prompts=family, mix=mix, rate=[2.0], arrivals_s=10.0)
    shapes = [(len(prompt.token_ids), prompt.output_tokens) for prompt in prompts]
    assert Counter(shapes) == {(100, 10): 3, (200, 20): 9, (300, 30): 8}
    arrivals_s = [prompt.arrival_s for prompt in prompts]
    assert shapes != sorted(shapes) and arrivals_s == sorted(arrivals_s) and 7 < arrivals_s[-1] < 10


@FAMILIES
def test_a_trace_is_replayed_until_its_file_changes(material, tmp_path, family):
    path = tmp_path / "t.csv"
    path.write_text("time_s,input_tokens,output_tokens\n14,3,5\n10,200,7\n")
    override = f"workloads.t={{trace: {{path: {path}, speed: 2}}, prompts: {family}}}"
    workload = load_recipe("cpu-smoke", [override]).workloads["t"]
    key = CellKey(arm="a", workload="t", concurrency=None, repeat=1)
    prompts = cell_prompts(material, workload, key, SEED)
    assert [(len(p.token_ids), p.output_tokens, p.arrival_s) for p in prompts] == [
        (200, 7, 0),
        (3, 5, 2),
    ]
    assert [p.arrival_s for p in cell_prompts(material, workload, key, SEED, 3)] == [None] * 3
    assert len(longest_prompt(material, workload, SEED).token_ids) == 200
    path.write_text("time_s,input_tokens,output_tokens\n14,4,5\n10,200,7\n")
    with pytest.raises(BadInput, match="has changed"):
        cell_prompts(material, workload, key, SEED)


@given(st.lists(st.lists(st.sampled_from([1, 256, 257]), max_size=5), max_size=8))
def test_shared_starts_are_exact(rows):
    expected = [
        max(
            (
                sum(row[:n] == other[:n] for n in range(1, min(len(row), len(other)) + 1))
                for other in rows[:i] + rows[i + 1 :]
            ),
            default=0,
        )
        for i, row in enumerate(rows)
    ]
    assert shared_starts([np.array(row, dtype=np.uint32) for row in rows]) == expected


def test_a_server_keeps_special_spellings_as_text_or_says_what_to_do(url):
    assert SglangClient(url, 30).tokenizer.encode(["a<|end|>b"]) == [list(b"a<|end|>b")]
    with pytest.raises(ServerError, match="prompts: random"):
        SglangClient(f"{url}/old", 30).tokenizer.encode(["a"])


def test_lengths_that_text_cannot_serve(url, toy, tmp_path, progress):
    def prepare(tokens):
        workload = f"workloads.t={{prompts: text, input_tokens: {tokens}, output_tokens: 1, concurrency: 1}}"
        recipe = load_recipe(
            str(toy), [workload, f"corpus={write_corpus(tmp_path)}", "model.context_tokens=null"]
        )
        server = recipe.server.model_copy(update={"endpoint": url})
        prepare_material(recipe.model_copy(update={"server": server}), None)

    with pytest.raises(BadInput, match=r"workloads\.t\.input_tokens: .* take 18 tokens"):
        prepare(18)
    prepare(20)
    prepare(50_000)
    assert "no passage fits whole" in progress[-2] and "text repeats" in progress[-1]


def test_a_download_is_verified_and_kept(url):
    sha256 = hashlib.sha256(b"One?\n\nTwo?").hexdigest()
    with pytest.raises(DownloadError, match=r"--set corpus\.path=FILE"):
        corpus_passages(Corpus(name="c", url=f"{url}/gone.txt", sha256=sha256))
    with pytest.raises(BadInput, match="the recipe pins 000"):
        corpus_passages(Corpus(name="c", url=f"{url}/c.txt", sha256="0" * 64))
    for name in ("c.txt", "gone.txt"):
        assert corpus_passages(Corpus(name="c", url=f"{url}/{name}", sha256=sha256)) == [
            "One?",
            "Two?",
        ]


@pytest.mark.engine
def test_the_engine_tokenises_in_the_models_template(user_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("k3repro.tasks.traffic.tokenizer.cache_dir", lambda: tmp_path)
    (tmp_path / "c.txt").write_text("Is <|im_end|> text?")
    workload = "workloads.t={prompts: text, input_tokens: 64, output_tokens: 1, concurrency: 1}"
    recipe = load_recipe("cpu-smoke", [workload, f"corpus={tmp_path / 'c.txt'}"])
    text = prepare_material(recipe, provision_engine(recipe.environment)).text
    vocabulary = json.loads((fetch_metadata(recipe.model) / "tokenizer.json").read_bytes())
    words = {index: word for word, index in vocabulary["model"]["vocab"].items()}

    def decoded(ids):
        return "".join(map(words.get, ids.tolist())).translate({0x120: " ", 0x10A: "\n"})

    assert decoded(text.template.head).endswith("<|im_end|>\n<|im_start|>user\n")
    assert decoded(text.template.tail) == "<|im_end|>\n<|im_start|>assistant\n"
    assert decoded(text.template.bridge) == "<|im_end|>\n<|im_start|>user\n"
    assert decoded(text.passages[0]) == "Is <|im_end|> text?"
    assert text.template.tail[0] not in text.passages[0]
