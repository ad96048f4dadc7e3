"""Wheels, a model folder, a reference and a recipe that together run `fake_sglang`."""

import json
import struct
import zipfile
from pathlib import Path

from k3repro.core.files import file_sha256
from k3repro.core.reference import Position, Probe, Reference
from tests.doubles import fake_sglang


def write_wheel(folder, name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


TORCH = """\
__version__ = "0.0.2"


class library:
    define = staticmethod(lambda *schema: None)


class cuda:
    is_available = staticmethod(lambda: False)
    device_count = staticmethod(lambda: 0)
"""
TRANSFORMERS = """\
from sglang.launch_server import spell, spell_chat


class AutoTokenizer:
    chat_template = None
    from_pretrained = classmethod(lambda cls, folder, **options: cls())
    encode = staticmethod(lambda text, **options: spell(text))
    apply_chat_template = staticmethod(lambda chat, **options: spell_chat(chat))
"""
SERVER_ARGS = """\
from sglang.launch_server import add_cli_args, parse as prepare_server_args


class ServerArgs:
    add_cli_args = staticmethod(add_cli_args)
"""


def write_site_packages(folder, wheels):
    """The fake engine as if it were installed, for an image or a host."""
    for wheel in (*wheels.glob("pypi/sglang*"), *wheels.glob("torch-cpu/*")):
        zipfile.ZipFile(wheel).extractall(folder)
    return folder


def write_wheels(folder):
    sglang = {
        "sglang/__init__.py": "",
        "sglang/launch_server.py": Path(fake_sglang.__file__).read_text(),
        "sglang/srt/server_args.py": SERVER_ARGS,
        "transformers.py": TRANSFORMERS,
    }
    write_wheel(folder / "pypi", "sglang", "0.0.1", sglang)
    write_wheel(folder / "pypi", "cuda_runtime", "1.0", {"cuda_runtime.py": ""})
    for source, version in (("pypi", "0.0.2"), ("torch-cpu", "0.0.2+cpu")):
        write_wheel(folder / source, "torch", version, {"torch.py": TORCH})


def install_env(wheels):
    """The variables with which an engine is built from those wheels alone."""
    return {
        "UV_FIND_LINKS": str(wheels / "pypi"),
        "UV_OFFLINE": "1",
        "UV_NO_CACHE": "1",
        "K3REPRO_TORCH_INDEX": str(wheels / "torch-cpu"),
    }


def write_shard(path, tensor="weight", data=b"\0" * 8):
    entry = {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}
    header = json.dumps({tensor: entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def write_model(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"vocab_size": fake_sglang.VOCAB_SIZE}))
    (folder / "tokenizer.json").write_text("{}")
    write_shard(folder / "model.safetensors")
    return folder


def toy_reference(tokenizer_sha256="0" * 64):
    probes = []
    for name, token_ids in (("one", [5, 90, 631]), ("two", [7, 8])):
        prompt_tokens = len(token_ids)
        for _ in range(12):
            token_ids.append(next(iter(fake_sglang.next_logprobs(token_ids[-1]))))
        positions = [_position(token_ids[n - 1], token_ids[n]) for n in range(1, len(token_ids))]
        probes.append(
            Probe(name=name, token_ids=token_ids, prompt_tokens=prompt_tokens, positions=positions)
        )
    return Reference(
        model="toy",
        revision=None,
        weights_sha256="0" * 64,
        tokenizer_sha256=tokenizer_sha256,
        method="the toy model's own formula",
        probes=probes,
    )


def _position(token, following):
    top = dict(list(fake_sglang.next_logprobs(token).items())[:20])
    return Position(
        token_id=following,
        logprob=fake_sglang.logprob_of(token, following),
        top_ids=list(top),
        top_logprobs=list(top.values()),
    )


def write_recipe(folder):
    model = write_model(folder / "model")
    reference = toy_reference(file_sha256(model / "tokenizer.json"))
    (folder / "reference.json").write_text(reference.model_dump_json())
    (folder / "lock.txt").write_text("sglang==0.0.1\ntorch==0.0.2\n")
    (folder / "cuda.txt").write_text("cuda-runtime==1.0\n")
    path = folder / "toy.yaml"
    path.write_text(f"""\
model: {{name: toy, path: model}}
environment: {{name: fake, runtime: venv, vendor: cpu, lock: lock.txt, cuda_torch_lock: cuda.txt}}
hardware: cpu
server:
  stall_timeout_s: 60
  startup_timeout_s: 60
  flags: {{pid-dir: {folder / "pids"}, hold-file: {folder / "hold"}}}
arms:
  baseline: {{}}
workloads:
  sweep: {{input_tokens: 16, output_tokens: 8, concurrency: [4], warmup_tokens: 2}}
checks:
  logits: {{reference: reference.json}}
""")
    return path
