"""What `k3repro bench` is asked to do, and the requests that follow from it."""

import hashlib
import random
import string
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from k3repro.core.abilities import Leeway
from k3repro.core.engine_flags import ANY_SERVER, DEFAULT_ENGINE, ENGINES
from k3repro.core.errors import BadInput
from k3repro.core.progress import log, step
from k3repro.core.workloads import Workload
from k3repro.engines.openai.any_server import AnyServer
from k3repro.engines.openai.client import FALLBACK_MODEL, ListedModel, OpenAiClient
from k3repro.engines.openai.discovery import discover
from k3repro.engines.openai.spelling import Spelling
from k3repro.engines.openai.stream import (
    CHAT,
    COMPLETIONS,
    encode_chat,
    messages,
)
from k3repro.engines.registry import client_named
from k3repro.loadgen.address import Address
from k3repro.loadgen.dialect import Dialect, Request
from k3repro.loadgen.random_prompts import ordinary_tokens, random_prompts
from k3repro.tasks.benchmark.chat_prompts import chat_prompts

MOST_INPUT_TOKENS = 200_000_000
_DISCOVERY_TIMEOUT_S = 5.0


# Llama 2's and Mistral's. An id beyond a model's vocabulary can crash its server.
SMALL_VOCABULARY = 32_000
_RARE_TEXT = (
    f"{string.printable} Kaleidoscopes, photosynthesis and thermodynamics bewildered Copenhagen's "
    "archaeologists; Straße, mañana, Москва, 東京, 科学技术."
)


@dataclass(frozen=True)
class BenchOrder:
    address: Address
    api: str
    workload: Workload
    """It has one concurrency or one rate."""
    requests: int
    warmup_requests: int
    seed: int
    stall_timeout_s: float
    model: str | None
    vocab_size: int | None
    key: str | None = field(repr=False)
    api_is_a_guess: bool = False

    @property
    def url(self) -> str:
        return f"{self.address}{self.address.api_path}?{self.address.query}"

    @property
    def concurrency(self) -> int | None:
        return next(iter(self.workload.concurrency), None)

    @property
    def rate(self) -> float | None:
        return next(iter(self.workload.rate), None)


@dataclass(frozen=True)
class Batch:
    timed: list[Request]
    warmup: list[Request]
    sha256: str
    """Of the timed prompts."""
    exact: bool
    """Whether the server should count exactly the input tokens that were asked for."""
    template_tokens: int | None
    api: str = DEFAULT_ENGINE
    leeway: Leeway | None = None
    """If the requests were fitted to what the server can do."""


def api_in(address: Address) -> str:
    """The API that a URL's path names."""
    if "chat" in address.api_path:
        return "chat"
    return "completions" if "completions" in address.api_path else DEFAULT_ENGINE


def _api_of(order: BenchOrder, owner: str | None) -> str:
    """Unless the user or the URL names one, that of the engine that the server says it is."""
    is_open = order.api_is_a_guess and order.api in ENGINES
    is_open &= order.address.api_path != dialect_of(order.api).path
    return owner if is_open and owner in ENGINES else order.api


def prepare(order: BenchOrder) -> Batch:
    workload, count = order.workload, order.requests + order.warmup_requests
    if count * workload.input_tokens > MOST_INPUT_TOKENS:
        raise BadInput(
            f"the prompts are held in memory, and may have {MOST_INPUT_TOKENS:,} tokens in all; "
            "lower --requests or --input-tokens"
        )
    if order.api == ANY_SERVER:
        return fitted(order)
    url = f"{order.address}?{order.address.query}"
    timeout_s = min(order.stall_timeout_s, _DISCOVERY_TIMEOUT_S)
    listed = OpenAiClient(url, timeout_s, order.key).listed_model()
    order = replace(order, api=_api_of(order, listed.owner))
    model = _model(order, listed) or FALLBACK_MODEL
    openai = OpenAiClient(url, timeout_s, order.key, model)
    if order.api not in ENGINES and not (order.model or listed.name):
        log.warning('/v1/models names no model, so "%s" is asked for; --model sets it', model)
    answer = (workload.output_tokens, workload.sampling)
    requests, digest = [], hashlib.sha256()
    template_tokens: int | None = 0
    exact = True
    if order.api == "chat":
        chats = chat_prompts(
            order.seed,
            count,
            workload.input_tokens,
            lambda text: openai.tokenizer.chat_length(messages(text)),
        )
        exact, template_tokens = chats.exact, chats.template_tokens
        requests = [encode_chat(t, workload.input_tokens, *answer, model) for t in chats.texts]
        for text in chats.texts[: order.requests]:
            digest.update(f"{text}\n".encode())
    else:
        found = order.vocab_size or (listed.has_tokenizer and safe_vocab_size(openai))
        client = client_named(order.api)(url, timeout_s) if order.api in ENGINES else openai
        for ids in _token_ids(order.seed, count, workload.input_tokens, found or SMALL_VOCABULARY):
            requests.append(client.request(ids, *answer))
            if len(requests) <= order.requests:
                digest.update(repr(ids).encode())
    return Batch(*_split(order, requests), digest.hexdigest(), exact, template_tokens, order.api)


def fitted(order: BenchOrder) -> Batch:
    """Requests that this server takes, within the API that `order` names if that is OpenAI's."""
    workload, count = order.workload, order.requests + order.warmup_requests
    reach = (order.url, order.stall_timeout_s, order.key)
    model = _model(order, AnyServer(*reach).listed_model())
    api = order.api if order.api in ("chat", "completions") else None
    with step("Finding out what the server can do"):
        server = AnyServer.of(*reach, discover(AnyServer(*reach), model, api=api))
    spelling = None if server.able.token_ids else Spelling(server)
    if spelling:
        spelling.require_room(workload.input_tokens, "--input-tokens")
    vocab_size = order.vocab_size or (server.able.tokenizer and safe_vocab_size(server))
    answer = (workload.output_tokens, workload.sampling)
    requests, digest = [], hashlib.sha256()
    for ids in _token_ids(order.seed, count, workload.input_tokens, vocab_size or SMALL_VOCABULARY):
        chat = spelling.words(ids) if spelling else None
        requests.append(
            server.text_request(chat, len(ids), *answer) if chat else server.request(ids, *answer)
        )
        if len(requests) <= order.requests:
            digest.update(repr(chat or ids).encode())
    return Batch(
        *_split(order, requests),
        digest.hexdigest(),
        exact=not spelling,
        template_tokens=spelling.framing_tokens if spelling else 0,
        api=api or ANY_SERVER,
        leeway=Leeway(bool(spelling), frozenset(server.able.refused)),
    )


def _model(order: BenchOrder, listed: ListedModel) -> str | None:
    if listed.others and not order.model:
        log.warning('Of several models, "%s" is asked for; --model names another', listed.name)
    return order.model or listed.name


def _split(order: BenchOrder, requests: list[Request]) -> tuple[list[Request], list[Request]]:
    """The timed ones, and those of the warm-up."""
    timed, warmup = requests[: order.requests], requests[order.requests :]
    return list(_with_arrivals(timed, order.rate, order.seed)) if order.rate else timed, warmup


def safe_vocab_size(client: OpenAiClient) -> int | None:
    """Servers do not tell their vocabulary's size, but it holds every id that they produce."""
    ids = client.tokens(_RARE_TEXT)
    return max(ids) + 1 if ids else None


def dialect_of(api: str) -> Dialect:
    if api in ENGINES:
        return client_named(api).dialect
    return CHAT if api == "chat" else COMPLETIONS


def _token_ids(seed: int, count: int, length: int, vocab_size: int) -> Iterator[list[int]]:
    """Once every first token has been used they come round again, before other second ones."""
    per_round = len(ordinary_tokens(vocab_size))
    for first in range(0, count, per_round):
        size = min(per_round, count - first)
        for row in random_prompts(("bench", seed, first), size, length, vocab_size):
            yield row.tolist()


def _with_arrivals(requests: list[Request], rate: float, seed: int) -> Iterator[Request]:
    generator, arrival_s = random.Random(f"arrivals {seed}"), 0.0
    for request in requests:
        yield replace(request, arrival_s=arrival_s)
        arrival_s += generator.expovariate(rate)
