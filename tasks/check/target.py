"""A server that belongs to no run: what it is, how it is asked, and how it is kept busy."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from k3repro.core.check_specs import CHECKS_AT_ONCE
from k3repro.core.engine_flags import ENGINES
from k3repro.core.errors import BadInput, Refused, ServerError, Stalled
from k3repro.core.progress import log
from k3repro.core.records import LaunchRecord
from k3repro.core.reference import Reference, Setup
from k3repro.engines.client import GREEDY, Client
from k3repro.engines.openai.client import FALLBACK_MODEL, OpenAiClient
from k3repro.engines.registry import client_named, kind_named, parse_address
from k3repro.tasks.check.background import Background
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.probes import ProbePrompt, probe_texts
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
    """An engine's name, or `completions`. By default, the first if the server has it."""
    model: str | None = None
    accelerator: str | None = None


@dataclass(frozen=True)
class Target:
    server: Server
    """With its engine's own client, if k3repro knows that engine."""
    openai: OpenAiClient
    client: Client
    setup: Setup

    @property
    def is_native(self) -> bool:
        """Only programs written for earlier releases ask this."""
        return not isinstance(self.client, OpenAiClient)

    @property
    def speculates(self) -> bool:
        return self.server.resolved.speculates

    def streams(self, asked: int | None, usual: int) -> int:
        cap = self.server.running_request_cap
        if asked and cap and asked > cap:
            raise BadInput(f"the server runs at most {cap} requests at once; lower --concurrency")
        return min(usual, cap or usual) if asked is None else asked

    def examination(
        self, prompts: Sequence[ProbePrompt], reference: Reference | None, top_k: int
    ) -> Examination:
        at_once = self.streams(None, CHECKS_AT_ONCE)
        chunk = self.server.resolved.chunk_tokens
        return Examination(
            self.client, self.setup, prompts, reference, top_k, at_once, chunk_tokens=chunk
        )

    def background(self, reference: Reference, streams: int) -> Background:
        """Its prompts are of the reference's tokens, since an unknown id can crash a server."""
        pool = [token for probe in reference.probes for token in probe.token_ids]
        draws, requests = random.Random(streams), []
        for _ in range(streams * _LOAD_PROMPTS_A_STREAM):
            ids = draws.choices(pool, k=_LOAD_INPUT_TOKENS)
            requests.append(self.client.request(ids, _LOAD_OUTPUT_TOKENS, GREEDY))
        return Background(self.client, requests, streams, self.server.running_request_cap)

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
    listed = OpenAiClient(str(address), _ANSWER_WAIT_S, access.key).listed_model()
    model = access.model or listed.name or FALLBACK_MODEL
    openai = OpenAiClient(str(address), access.timeout_s, access.key, model)
    launch = LaunchRecord(number=1, arm=name, started_at=datetime.now(UTC), command=[], env={})
    native = _native_server(launch, openai)
    if access.api in ENGINES and not (native and native.engine == access.api):
        title = kind_named(access.api).title
        raise ServerError(f"the server at {address} is not {title}; leave --api out")
    server = native or Server(launch, openai, {})
    named = access.api or ("completions" if "completions" in address.api_path else None)
    client = openai if named == "completions" else server.api
    return Target(server, openai, client, server.setup(access.accelerator))


def _native_server(launch: LaunchRecord, openai: OpenAiClient) -> Server | None:
    for engine in ENGINES:
        api = client_named(engine)(openai.url, openai.timeout_s, openai.key)
        try:
            server = Server(launch, api, api.server_info(_ANSWER_WAIT_S), engine=engine)
        except ServerError as error:
            status = error.status if isinstance(error, Refused) else None
            if status == HTTPStatus.UNAUTHORIZED:
                raise ServerError(f"{api.url} wants another key; set {API_KEY_VARIABLE}") from None
            if isinstance(error, Stalled) or status == HTTPStatus.SERVICE_UNAVAILABLE:
                raise ServerError(f"{api.url}: {error}; wait for it to be ready") from None
            continue
        if server.resolved.version:
            return server
    return None
