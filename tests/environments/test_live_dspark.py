"""The renormalisation crash and its repair, in a live SGLang 0.5.16 that speculates with DSpark."""

import json
import time
from contextlib import contextmanager

import httpx
import pytest

from k3repro.engines.sglang.command import as_arguments
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines.ports import LOOPBACK, free_ports, local_url
from k3repro.machines.supervised import log_tail, supervised
from k3repro.runtimes.plugin import PACKAGE
from k3repro.tasks.provision.engine import provision_engine

TARGET = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "use_sliding_window": True,
    "sliding_window": 16,
    "layer_types": ["sliding_attention"] * 2,
}
DRAFT = TARGET | {
    "architectures": ["Qwen3DSparkModel"],
    "num_hidden_layers": 1,
    "layer_types": ["sliding_attention"],
    "num_target_layers": 2,
    "target_layer_ids": [0],
    "block_size": 3,
    "mask_token_id": 255,
    "markov_rank": 4,
    "markov_head_type": "vanilla",
}
FLAGS = {
    "speculative-algorithm": "DSPARK",
    "attention-backend": "windowed",
    "load-format": "dummy",
    "random-seed": 0,
    "max-total-tokens": 1024,
    "max-running-requests": 4,
    "skip-tokenizer-init": True,
    "skip-server-warmup": True,
    "disable-cuda-graph": True,
    "disable-radix-cache": True,
    "host": LOOPBACK,
}
ENV = {
    "SGLANG_USE_CPU_ENGINE": "0",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "SGLANG_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
}
GREEDY = {"temperature": 0}
# Dummy weights give logits near 1e-6. This leaves them almost uniform, but without ties.
SAMPLING = {"temperature": 1e-3}
TOP_K = SAMPLING | {"top_k": TARGET["vocab_size"]}


def model(folder, config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@contextmanager
def launched(engine, folder, fixes, port, nccl_port):
    flags = {
        "model-path": model(folder / "target", TARGET),
        "speculative-draft-model-path": model(folder / "draft", DRAFT),
        "port": port,
        "nccl-port": nccl_port,
    }
    modules = engine.runtime.folder.glob("lib/*/site-packages/sglang/srt/models/*.py")
    env = {
        "SGLANG_DISABLED_MODEL_ARCHS": ",".join({m.stem for m in modules} - {"qwen3", "dspark"}),
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder / 'rendezvous'}",
        "K3REPRO_FIXES": json.dumps(fixes),
        "K3REPRO_REPORT_DIR": str(folder),
    }
    command = engine.command(
        f"{PACKAGE}.cpu.launch_server",
        as_arguments(engine.environment.flags | FLAGS | flags),
        {**engine.environment.env, **ENV, **env},
        name=folder.name,
    )
    with (
        supervised(command, folder / "log", grace_s=0) as process,
        httpx.Client(base_url=local_url(LOOPBACK, port), timeout=300, trust_env=False) as client,
    ):
        yield Server(process, client)


class Server:
    def __init__(self, process, client):
        self.process, self.client = process, client

    def wait_for(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert self.process.wait(0.2) is None and time.monotonic() < deadline, self.log()

    def log(self):
        return "\n".join(log_tail(self.process.log_path))

    def calls(self):
        reports = (json.loads(p.read_text()) for p in self.process.log_path.parent.glob("*.json"))
        return sum(fix["calls"] for report in reports for fix in report["fixes"].values())

    def generate(self, *requests):
        self.wait_for(lambda: "Uvicorn running" in self.log())
        body = {
            "input_ids": [[1, 2, 3]] * len(requests),
            "sampling_params": [{"max_new_tokens": 6, "ignore_eos": True} | r for r in requests],
        }
        answers = self.client.post("/generate", json=body).raise_for_status().json()
        assert all(answer["meta_info"]["spec_verify_ct"] for answer in answers)
        return [answer["output_ids"] for answer in answers]


@pytest.mark.engine
@pytest.mark.ci
def test_the_request_that_kills_the_server_is_served_with_the_fix(user_cache, tmp_path):
    engine = provision_engine(
        load_recipe("cpu-smoke", ["environment=cpu-sglang-0.5.16"]).environment
    )
    ports = free_ports(4)
    with (
        launched(engine, tmp_path / "unfixed", {}, *ports[:2]) as unfixed,
        launched(engine, tmp_path / "fixed", {"top-k-renorm": "needed"}, *ports[2:]) as fixed,
    ):
        [greedy] = unfixed.generate(GREEDY)
        unfixed.generate(SAMPLING | {"top_k": 50})  # An ordinary top-k does no harm.
        with pytest.raises(httpx.HTTPError):
            unfixed.generate(TOP_K)
        assert unfixed.process.wait(120)
        assert "top_k_renorm_prob(" in unfixed.log()
        assert "TypeError: 'NoneType' object is not callable" in unfixed.log()

        assert fixed.generate(TOP_K) != [greedy]
        fixed.wait_for(fixed.calls)
        # So small a top-p leaves one token, whatever the draft proposes.
        assert fixed.generate(SAMPLING | {"top_p": 1e-4}, GREEDY) == [greedy, greedy]
