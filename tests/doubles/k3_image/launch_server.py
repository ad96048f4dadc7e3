"""`fake_sglang` with the flags, limits and crashes of the day-0 builds that serve Kimi K3."""

import argparse
import json
import math
import os
import socket
import sys
import time
from pathlib import Path

import answers
import fake_sglang
import rocm_fixes
import torch.version
from confinement import CONTAINER
from fake_sglang import crash
from transformers import AutoTokenizer

ON_ROCM = hasattr(torch.version, "hip")
_EVENTS_A_REQUEST = 3
_EVENT_S = 0.004
_ACCEPT_LENGTH = 3


def add_cli_args(parser):
    fake_sglang.add_cli_args(parser)
    switches = [
        *("trust-remote-code", "disable-radix-cache", "disable-custom-all-reduce"),
        *("disable-flashinfer-autotune", *(() if ON_ROCM else ("enable-linear-replayssm-spec",))),
    ]
    texts = [
        *("reasoning-parser", "tool-call-parser", "attention-backend"),
        *("speculative-attention-mode", "speculative-draft-attention-backend"),
    ]
    counts = [
        *("max-running-requests", "max-mamba-cache-size", "cuda-graph-max-bs-decode"),
        *("speculative-dspark-block-size", "dcp-size", "watchdog-timeout"),
    ]
    for names, options in (
        (switches, {"action": "store_true"}),
        (texts, {}),
        (counts, {"type": int}),
        (["mem-fraction-static"], {"type": float}),
        (["model-loader-extra-config"], {"type": json.loads}),
    ):
        for name in names:
            parser.add_argument(f"--{name}", **options)
    parser.set_defaults(dtype="auto", chunked_prefill_size=16_384, dcp_size=1)


def parse(arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add_cli_args(parser)
    options = parser.parse_args(arguments)
    if not ({"/dev/kfd", "/dev/dri"} if ON_ROCM else {"all"}).issubset(CONTAINER["devices"]):
        raise RuntimeError("No accelerator is available")
    options.config = _config(options.model_path)["text_config"]
    speculates = options.speculative_algorithm == "DSPARK"
    if speculates:
        _config(options.speculative_draft_model_path)
    slots = (options.max_mamba_cache_size or 2**20) // (1 if options.disable_radix_cache else 5)
    wanted = options.max_running_requests or (48 if speculates else 370)
    options.resolved_request_cap = min(wanted, slots)
    # As reported for MI355X at a memory fraction of 0.85. With DCP, it is one rank's share.
    options.resolved_pool_tokens = (551_629 if speculates else 838_048) // options.dcp_size
    return options


def _config(folder):
    return json.loads(Path(folder, "config.json").read_text())


class Handler(fake_sglang.Handler):
    def do_GET(self):
        options = self.server.options
        if self.path != "/server_info":
            return self.reply({})
        context = options.config["max_position_embeddings"]
        own = ("config", "fault", "log_line", "resolved_request_cap", "resolved_pool_tokens")
        return self.reply(
            {
                **{name: value for name, value in vars(options).items() if name not in own},
                "version": "0.5.16",
                "device": "cuda",
                "context_length": None,
                "max_total_num_tokens": options.resolved_pool_tokens,
                "max_req_input_len": min(context, self.server.capacity) - 6,
                "internal_states": [
                    {"effective_max_running_requests_per_dp": options.resolved_request_cap}
                ],
            }
        )

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/flush_cache"):
            return self.reply({})
        request = json.loads(body)
        if self.path == "/v1/detokenize":
            return self.reply({"text": self.server.tokenizer.decode(request["tokens"])})
        if self.path != "/generate":
            return self.reply({"detail": "Not Found"}, 404)
        parameters = request["sampling_params"]
        self.server.prefill()
        if isinstance(parameters, list):
            return self.reply([self.sample(one) for one in parameters])
        if refusal := self.refusal(request):
            return self.reply({"error": {"message": refusal}}, 400)
        if request.get("stream"):
            return self.stream(request)
        if parameters.get("ignore_eos"):
            return self.reply(self.score(request))
        return self.reply(self.converse(request))

    def refusal(self, request):
        ids, options = request.get("input_ids", [0]), self.server.options
        if request.get("return_logprob") and options.speculative_algorithm:
            return "DSpark speculative decoding does not support return_logprob yet."
        if len(ids) >= self.server.capacity:
            return f"Input length ({len(ids)} tokens) exceeds the maximum allowed length"
        return None

    def sample(self, parameters):
        renormalises = parameters.get("top_k", 0) >= fake_sglang.VOCAB_SIZE
        if renormalises and ON_ROCM and self.server.options.speculative_algorithm:
            if not rocm_fixes.is_applied("top-k-renorm"):
                crash("NameError: name 'top_k_renorm_prob' is not defined")
            rocm_fixes.reach("top-k-renorm")
        return {"meta_info": {"completion_tokens": parameters["max_new_tokens"]}}

    def converse(self, request):
        tokenizer, parameters = self.server.tokenizer, request["sampling_params"]
        text = answers.reply(request.get("text") or tokenizer.decode(request["input_ids"]))
        for stop in parameters.get("stop") or ():
            text = text.partition(stop)[0]
        whole = tokenizer.encode(text)
        ids = whole[: parameters["max_new_tokens"]]
        end = {"type": "stop" if ids == whole else "length"}
        meta = {"finish_reason": end, "completion_tokens": len(ids)}
        return {"text": tokenizer.decode(ids), "output_ids": ids, "meta_info": meta}

    def stream(self, request):
        """In a few events, since a run sends some ten thousand requests."""
        server, prompt = self.server, request["input_ids"]
        total = request["sampling_params"]["max_new_tokens"]
        ids = [(prompt[-1] + 7 * n) % fake_sglang.VOCAB_SIZE for n in range(total)]
        later = (
            math.ceil(total * n / (_EVENTS_A_REQUEST - 1)) for n in range(1, _EVENTS_A_REQUEST)
        )
        with server.holding(len(prompt)):
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            server.log_batch(len(prompt))
            for count in sorted({1, *later}):
                time.sleep(_EVENT_S)
                meta = {"prompt_tokens": len(prompt), "cached_tokens": 0, "finish_reason": None}
                meta["completion_tokens"] = count
                if count == total:
                    meta["finish_reason"] = {"type": "length", "length": total}
                    if total > 1:
                        server.log_batch()
                    if total > 1 and server.options.speculative_algorithm:
                        meta["spec_verify_ct"] = math.ceil(total / _ACCEPT_LENGTH)
                self.event({"meta_info": meta, "output_ids": ids[:count]})
        self.finish_stream()  # Only now, or the client's next request would be counted beside it.


class Server(fake_sglang.Server):
    def __init__(self, options, tokenizer):
        super().__init__(options, sys.stdout)
        self.RequestHandlerClass, self.tokenizer = Handler, tokenizer
        self.capacity = options.resolved_pool_tokens * options.dcp_size
        self._has_prefilled = False

    def prefill(self):
        if not self._has_prefilled and self.options.prefill_attention_backend == "aiter":
            print("[aiter] LoadKernel: _ZN5aiter26mla_pfl_bf16_a16w16_causalE hsaco: /hsa/mla.co")
            rocm_fixes.reach("mla-head-pad")
        self._has_prefilled = True


def _meet(options):
    """No rank goes on until the other nodes have come to rank 0's address."""
    host, _, port = options.dist_init_addr.rpartition(":")
    if options.node_rank == 0:
        with socket.create_server((host, int(port))) as store:
            for _ in range(options.nnodes - 1):
                store.accept()[0].close()
        return
    while True:
        with socket.socket() as peer:
            if not peer.connect_ex((host, int(port))):
                return
        time.sleep(0.05)


def _load_weights(options):
    print("Load weight begin. avail mem=280.00 GB")
    if options.load_format == "dummy" and options.model_loader_extra_config:
        crash("ValueError: Model loader extra config is not supported for load format dummy")
    for folder, load_format in (
        (options.model_path, options.load_format),
        (
            options.speculative_draft_model_path,
            options.speculative_draft_load_format or options.load_format,
        ),
    ):
        if folder and load_format != "dummy":
            shards = [shard.read_bytes() for shard in Path(folder).glob("*.safetensors")]
            if not shards:
                crash(f"RuntimeError: Cannot find any model weights with `{folder}`")


def main():
    options = parse(sys.argv[1:])
    fake_sglang.VOCAB_SIZE = options.config["vocab_size"]
    tokenizer = AutoTokenizer.from_pretrained(options.model_path, options.trust_remote_code)
    fake_sglang.begin_process(options)
    for rank in range(options.tp_size // options.nnodes):
        fake_sglang.start_scheduler(options, rank)
    if options.nnodes > 1:
        _meet(options)
    store = os.environ.get("SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE", "tcp://")
    planted = "FAKE_BREAKS_PLAIN_ALL_REDUCE" in os.environ and not options.speculative_algorithm
    if ON_ROCM and (planted or not store.startswith("tcp://")):
        print(
            f"[{time.strftime('%F %T')} TP0] Setup Custom allreduce failed with . To silence this "
            "warning, specify --disable-custom-all-reduce explicitly."
        )
    _load_weights(options)
    if options.prefill_attention_backend == "aiter" and not rocm_fixes.is_applied("mla-head-pad"):
        crash("AssertionError: Aiter MLA supports num_head of 4, 8, or multiples of 16")
    server = Server(options, tokenizer)
    print("The server is fired up and ready to roll!")
    server.serve_forever()


if __name__ == "__main__":
    main()
