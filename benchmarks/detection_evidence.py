"""Evidence from honest and faulty servers, drawn and scored by the product's checks.

Each piece is saved as it ends, and what is saved is never drawn again.
"""

import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from benchmarks.detection_servers import PREFILL_CHUNK_TOKENS, RECIPE, Server, Uncached
from k3repro.core.check_specs import LogitCheck
from k3repro.core.files import write_atomically
from k3repro.engines.client import GREEDY
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.stream import encode_request
from k3repro.tasks.check.background import Background
from k3repro.tasks.check.capture import captured_reference, with_noise
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.judge import position_row
from k3repro.tasks.check.probes import LONG, probe_prompts, prompts_of
from k3repro.tasks.check.scoring import Scoring
from tests.doubles.resampling import logit_sums, passed_check

CHECK = LogitCheck(probes=12, decode_tokens=96, long_tokens=PREFILL_CHUNK_TOKENS + 128)
AT_ONCE = 16
LOAD_STREAMS = 16
HONEST_VERIFIER = "honest-verifier"


def prefill(asked):
    return asked.prefill("logits-prefill")


def decode(asked, probes=12, tokens=None, logprobs=True):
    prompts = asked.short_prompts[:probes]
    prompts = [replace(p, decode_tokens=tokens or p.decode_tokens) for p in prompts]
    name = "logits-decode" if logprobs else "tokens-greedy"
    return replace(asked, prompts=prompts).decode(name, logprobs=logprobs)


def long(asked):
    return asked.long("logits-long", logprobs=True)


def sampled(asked, tokens, first_probe=0):
    return replace(asked, prompts=asked.short_prompts[first_probe:]).sampled(
        "tokens-sampled", tokens
    )


class Lab:
    """One server, its own reference, and the folder of what it gave."""

    def __init__(self, server, check):
        self.server, self.check = server, check
        self.honest, self.faulty = {}, {}

    def saved(self, name, make):
        path = self.server.folder / f"{self.server.dtype} {name}.pickle"
        if not path.exists():
            started = time.monotonic()
            write_atomically(path, pickle.dumps(make()))
            print(f"{path.stem}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        return pickle.loads(path.read_bytes())

    @property
    def reference(self):
        """A capture sends one request at a time, so here each probe has its own."""

        def capture():
            server, api = self.server, self.server.api
            prompts = probe_prompts(self.check, SglangClient(api.url, api.timeout_s).tokenizer)
            asked = self._examination(api, [], None, self.check.top_k, 1)
            one = partial(captured_reference, model=RECIPE.model.name, weights=server.weights)
            with ThreadPoolExecutor(len(prompts)) as pool:
                parts = list(pool.map(one, [replace(asked, prompts=[p]) for p in prompts]))
            return parts[0].model_copy(update={"probes": [part.probes[0] for part in parts]})

        return self.saved("reference", capture)

    def examination(self, api, reference):
        return self._examination(api, prompts_of(reference), reference, reference.top_k, AT_ONCE)

    def _examination(self, api, *asked):
        client, setup = Uncached(**vars(api)), self.server.setup
        return Examination(client, setup, *asked, chunk_tokens=PREFILL_CHUNK_TOKENS)

    def draw(self, name, method, fault="", reference=None):
        reference = reference or self.reference

        def make():
            with self.server.planted(fault) as api:
                return method(self.examination(api, reference))

        return self.saved(name, make)

    def score(self, name, evidence, reference=None):
        """As the last arm scores another: a prefill against the reference, the rest by itself."""

        def make():
            other = None if reference else self.server.setup
            return Scoring(
                self.check, reference, Uncached(**vars(self.server.api)), other=other
            ).steps(evidence)

        return evidence, self.saved(f"{name} scored", make)

    def examine(self, name, method, fault=""):
        evidence = self.draw(name, method, fault)
        reference = self.reference if evidence.name.startswith("logits") else None
        kept = self.honest if fault in ("", HONEST_VERIFIER) else self.faulty
        kept[name] = self.score(name, evidence, reference)

    def calibrated(self):
        """The reference with the noise of the honest logit checks."""
        found = [pair for pair in self.honest.values() if pair[0].name.startswith("logits")]
        checks = [
            passed_check(evidence.name, sums)
            for evidence, steps in found
            for sums in [logit_sums([position_row(step).kl for step in steps])]
        ]
        return with_noise(self.reference, "same-config", self.reference.setup, checks)

    def under_load(self, method):
        def loaded(asked):
            requests = [encode_request(asked.prompts[0].token_ids[:8], 256, GREEDY)]
            with Background(self.server.api, requests, LOAD_STREAMS).running(AT_ONCE):
                evidence = method(asked)
            return evidence.model_copy(update={"name": f"{evidence.name}-load"})

        return loaded


def on_four_probes(asked):
    probes = [probe for probe in asked.reference.probes if probe.name != LONG][::3]
    return prefill(replace(asked, reference=asked.reference.model_copy(update={"probes": probes})))


def from_bfloat16(lab):
    lab.examine("decode", decode)
    lab.examine("prefill", prefill)
    lab.examine("verifier", partial(sampled, tokens=2048), HONEST_VERIFIER)
    for fault in ("4-bit-weights", "wrong-layer", "heads-cut-wrongly", "8-bit-weights"):
        lab.examine(fault, on_four_probes, fault)
        lab.examine(f"{fault} tokens", partial(decode, probes=6, tokens=48, logprobs=False), fault)
    for fault, tokens in {
        "no-renormalisation": 1024,
        "wrong-temperature": 1536,
        "greedy-fallback": 1024,
        "top-k-ignored": 512,
        "accepts-everything": 1536,
    }.items():
        lab.examine(fault, partial(sampled, tokens=tokens), fault)
    lab.examine("swapped", partial(decode, probes=3, tokens=256), "swapped")
    lab.examine("late-drift", partial(decode, probes=4, tokens=256), "late-drift")
    lab.examine("late-stall", partial(decode, probes=3, tokens=256), "late-stall")
    short = partial(decode, probes=6, tokens=24)
    lab.examine("large-batches", lab.under_load(short), "large-batches")
    lab.examine("large-batches idle", short, "large-batches")
    lab.examine("long", long)
    lab.examine("decode-load", lab.under_load(partial(decode, tokens=32)))
    lab.examine("prefill-load", lab.under_load(on_four_probes))
    lab.examine("sampled", partial(sampled, tokens=1024, first_probe=8))


def from_float32(lab):
    lab.examine("prefill", prefill)
    lab.examine("decode", decode)
    lab.examine("sampled", partial(sampled, tokens=512))


def gather(folder):
    """Both servers' labs. What lies between the two formats is in that of float32."""
    folder.mkdir(parents=True, exist_ok=True)
    with Server("bfloat16", folder) as narrow, Server("float32", folder) as wide:
        bfloat16 = Lab(narrow, CHECK)
        float32 = Lab(wide, LogitCheck(probes=12, decode_tokens=24))
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(from_float32, float32)
            from_bfloat16(bfloat16)
            beside.result()
        reference = float32.reference
        evidence = bfloat16.draw("prefill of float32", prefill, reference=reference)
        float32.honest["bfloat16 prefill"] = float32.score("bfloat16 prefill", evidence, reference)
        for name in ("decode", "verifier"):
            label, (evidence, _) = f"bfloat16 {name}", bfloat16.honest[name]
            float32.honest[label] = float32.score(label, evidence)
    return bfloat16, float32
