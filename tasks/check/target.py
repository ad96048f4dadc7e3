"""A server that belongs to no run: what it is, how it is asked, and how it is kept busy."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from k3repro.core.check_specs import CHECKS_AT_ONCE
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.progress import log
from k3repro.core.records import LaunchRecord
from k3repro.core.reference import Reference, Setup
from k3repro.loadgen.address import parse_address
from k3repro.tasks.benchmark.discovery import FALLBACK_MODEL, Discovery
from k3repro.tasks.benchmark.generate import GENERATE, encode_request
from k3repro.tasks.benchmark.openai_api import COMPLETIONS, encode_completion
from k3repro.tasks.check.background import Background
from k3repro.tasks.check.client import GREEDY, Client, SglangClient, served_setup
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.openai_client import OpenAiApi, OpenAiClient
from k3repro.tasks.check.probes import ProbePrompt, probe_texts
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.endpoint import API_KEY_VARIABLE
from k3repro.tasks.serve.server import Server

_ANSWER_WAIT_S = 10
_LOAD_INPUT_TOKENS, _LOAD_OUTPUT_TOKENS, _LOAD_PROMPTS_A_STREAM = 128, 64, 4


@dataclass(frozen=True)
class Access:
    url: str
    timeout_s: float
    key: str | None = field(default=None, repr=False)
    api: str | None = None
    """`sglang` or `completions`. By default, the first if the server has it."""
    model: str | None = None
    accelerator: str | None = None


@dataclass(frozen=True)
class Target:
    server: Server
    """Its `info` is empty if it is not SGLang."""
    openai: OpenAiApi
    client: Client
    setup: Setup

    @property
    def is_native(self) -> bool:
        return isinstance(self.client, SglangClient)

    @property
    def speculates(self) -> bool:
        return bool(self.server.info.get("speculative_algorithm"))

    def streams(self, asked: int | None, usual: int) -> int:
        cap = self.server.running_request_cap
        if asked and cap and asked > cap:
            raise BadInput(f"the server runs at most {cap} requests at once; lower --concurrency")
        return min(usual, cap or usual) if asked is None else asked

    def examination(
        self, prompts: Sequence[ProbePrompt], reference: Reference | None, top_k: int
    ) -> Examination:
        at_once = self.streams(None, CHECKS_AT_ONCE)
        return Examination(self.client, self.setup, prompts, reference, top_k, at_once)

    def background(self, reference: Reference, streams: int) -> Background:
        """Its prompts are of the reference's tokens, since an unknown id can crash a server."""
        pool = [token for probe in reference.probes for token in probe.token_ids]
        draws, requests = random.Random(streams), []
        for _ in range(streams * _LOAD_PROMPTS_A_STREAM):
            ids = draws.choices(pool, k=_LOAD_INPUT_TOKENS)
            requests.append(
                encode_request(ids, _LOAD_OUTPUT_TOKENS, GREEDY)
                if self.is_native
                else encode_completion(ids, _LOAD_OUTPUT_TOKENS, GREEDY, self.openai.model)
            )
        cap, dialect = self.server.running_request_cap, GENERATE if self.is_native else COMPLETIONS
        return Background(self.server.api, requests, streams, cap, dialect)

    def require_tokenizer_of(self, reference: Reference) -> None:
        """A reference's prompt may begin with a special token, and may have been cut short."""
        texts, agreements = probe_texts(len(reference.probes)), []
        for probe in reference.probes:
            if probe.name in texts and (served := self.openai.tokens(texts[probe.name])):
                wanted = probe.token_ids[1 : probe.prompt_tokens]
                agreements.append(wanted in (served[n : n + len(wanted)] for n in (0, 1)))
        if not agreements:
            log.warning("Warning: the server's tokenizer cannot be compared with the reference's")
        elif sum(agreements) <= len(agreements) / 2:
            raise BadInput(
                f"{self.openai.url} has another tokenizer than the reference, which is for "
                f"{reference.model}; name a reference for the model that it serves"
            )


def connect(access: Access, name: str = "server") -> Target:
    address = parse_address(access.url)
    if address.query or "chat" in address.api_path:
        raise BadInput(f"the checks send token ids, with no chat and no query; name {address}")
    listed = Discovery(address, access.key, _ANSWER_WAIT_S).model()
    api = Api(str(address), access.timeout_s, access.key)
    openai = OpenAiApi(**vars(api), model=access.model or listed.name or FALLBACK_MODEL)
    info = _sglang_info(api)
    if access.api == "sglang" and not info:
        raise ServerError(f"the server at {address} is not SGLang; leave --api out")
    named = access.api or ("completions" if "completions" in address.api_path else None)
    client = SglangClient(api) if info and named != "completions" else OpenAiClient(openai)
    launch = LaunchRecord(number=1, arm=name, started_at=datetime.now(UTC), command=[], env={})
    return Target(Server(launch, api, info), openai, client, served_setup(info, access.accelerator))


def _sglang_info(api: Api) -> dict[str, Any]:
    try:
        info = api.server_info(timeout_s=_ANSWER_WAIT_S)
    except ServerError as error:
        if "answered 401" in str(error):
            raise ServerError(f"{api.url} wants another key; set {API_KEY_VARIABLE}") from None
        if re.search("gave no answer|answered 503", str(error)):
            raise ServerError(f"{api.url}: {error}; wait for it to be ready") from None
        return {}
    return info if "version" in info else {}
