"""Real llama.cpp, serving the small chat model in float32."""

import json
import os
import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import gguf
import httpx
import numpy as np

from k3repro.machines.ports import free_ports
from tests.support import ROOT, background, wait_until

SERVER = shutil.which("llama-server", path=f"{ROOT}/.tools/llama.cpp/bin:{os.environ['PATH']}")


def tensors_in(path):
    """A bfloat16 is the upper half of a float32."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    for name, entry in json.loads(data[8 : 8 + length]).items():
        if name != "__metadata__":
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            halves = np.frombuffer(data[start:end], "<u2").reshape(entry["shape"])
            yield name, (halves.astype("<u4") << 16).view("<f4")


def write_gguf(folder, path):
    config = json.loads(Path(folder, "config.json").read_text())
    writer, layers = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads(Path(folder, "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in tensors_in(Path(folder, "model.safetensors")):
        # It rotates neighbouring rows of a head together, where transformers pairs the halves.
        count = heads.get(name.split(".")[-2])
        rows = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2) if count else tensor
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)), rows.reshape(tensor.shape)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(folder, scratch):
    """Yields its URL."""
    model, port = scratch / "smollm2.gguf", free_ports(1)[0]
    write_gguf(folder, model)
    flags = f"--host 127.0.0.1 --port {port} -c 8192 -np 4 -t 1 -ctk f32 -ctv f32 -fa off --offline"
    url, log = f"http://127.0.0.1:{port}", scratch / "llama.log"

    def is_ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with background([SERVER, "-m", model, *flags.split()], log) as server:
        wait_until(is_ready)
        yield url
