import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.provision.engine import provision_engine
from k3repro.tasks.traffic.tokenizer import EngineTokenizer
from k3repro.weights.model_view import folders_to_read, view_of

TOKENIZER = """\
from transformers import PreTrainedTokenizer

from .encoding_toy import spell


class ToyTokenizer(PreTrainedTokenizer):
    vocab_size = 256

    def get_vocab(self):
        return {}

    def encode(self, text, allow_special_tokens=True):
        return spell(text)
"""
FILES = {
    "tokenizer_config.json": '{"auto_map": {"AutoTokenizer": ["tokenization_toy.ToyTokenizer", null]}}',
    "tokenization_toy.py": TOKENIZER,
    "encoding_toy.py": "def spell(text):\n    return list(text.encode())\n",
    "model.safetensors": "weights",
}


def download(snapshot, files):
    snapshot.mkdir(parents=True, exist_ok=True)
    (blobs := snapshot.parents[1] / "blobs").mkdir(exist_ok=True)
    for name, text in files.items():
        blob = blobs / f"{hash(text) % 2**64:x}"
        blob.write_text(text)
        (snapshot / name).unlink(missing_ok=True)
        (snapshot / name).symlink_to(f"../../blobs/{blob.name}")


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "models--example--toy" / "snapshots" / ("a" * 40)


def test_code_is_real_and_weights_are_not_copied(snapshot):
    planned = view_of(snapshot)
    download(snapshot, FILES)
    view = view_of(snapshot)
    assert view == planned
    assert {path.name: path.read_text() for path in view.iterdir()} == FILES
    real = {path.name for path in view.iterdir() if not path.is_symlink()}
    assert real == {"tokenization_toy.py", "encoding_toy.py"}
    assert folders_to_read(snapshot) == [snapshot.parents[1], view]
    assert all(path.is_symlink() for path in snapshot.iterdir())


def test_it_follows_its_folder(snapshot):
    download(snapshot, FILES)
    view_of(snapshot)
    download(snapshot, {"encoding_toy.py": "# new", "more.safetensors": "more"})
    (snapshot / "model.safetensors").unlink()
    found = {path.name: path.read_text() for path in view_of(snapshot).iterdir()}
    assert found == {path.name: path.read_text() for path in snapshot.iterdir()}


def test_a_plain_folder_is_given_as_it_is_unless_its_code_is_linked(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "own.py").write_text("")
    assert (view_of(folder), folders_to_read(folder)) == (folder, [folder])
    (folder / "linked.py").symlink_to(folder / "own.py")
    assert not (view_of(folder) / "linked.py").is_symlink()


@pytest.mark.engine
def test_the_day_0_transformers_loads_a_tokenizer_of_two_files(snapshot, user_cache, tmp_path):
    download(snapshot, FILES)
    overrides = ["environment=cpu-sglang-0.5.17", f"environment.env.HF_HOME={tmp_path}"]
    engine = provision_engine(load_recipe("cpu-smoke", overrides).environment)
    request = {"texts": ["hi"], "chats": [], "trust_remote_code": True}
    assert "problem" in engine.call("tokenise", "On the links", folder=str(snapshot), **request)
    text = tmp_path.as_posix()  # One that no earlier test has left in the cache.
    assert EngineTokenizer(engine, snapshot, True).encode([text]) == [list(text.encode())]
