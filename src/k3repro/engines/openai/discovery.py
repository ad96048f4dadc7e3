"""Finding out what a server can do, with a few requests of a few tokens each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from k3repro.core.abilities import Abilities
from k3repro.core.engine_flags import ENGINES
from k3repro.core.errors import BadInput, Refused, ServerError, Unreachable, suggestion
from k3repro.engines.client import GREEDY, Ask, TextOrIds, Unsupported, WrongAnswer
from k3repro.engines.json_api import no_server
from k3repro.engines.openai.any_server import PROBE_TOKENS, RUNNING_USAGE, USAGE, AnyServer
from k3repro.engines.openai.client import FALLBACK_MODEL
from k3repro.engines.openai.stream import messages
from k3repro.engines.tokenizer import Chat

REFUSALS = (400, 403, 404, 405, 415, 422, 500, 501)
"""With these a server says that it cannot do a thing, and not that it cannot just now."""

_TEXT = "Count from one to fifty."
# Ordinary in any vocabulary. A gateway that turns them into text gives another count.
_IDS = list(range(70, 94))
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window")
_SHOWN_CHARACTERS = 300
_CACHED_IDS = _IDS * 12
"""More than the block in which most servers cache a prefix."""
_LIMIT_WAITS_S = (1, 2, 4, 8)


def discover(
    server: AnyServer, model: str | None, likely: Sequence[str] = (), api: str | None = None
) -> Abilities:
    """`likely` are names that the model may be listed under. `api` is `chat` or `completions`."""
    server = replace(server, limit_waits_s=_LIMIT_WAITS_S)
    named = server.address.api_path
    api = api or next((one for one in ("chat", "completions") if one in named), None)
    try:
        card = _card(server, model, likely)
        context = next((card[key] for key in _CONTEXT_KEYS if type(card.get(key)) is int), 0)
        able = Abilities(
            model=card["id"],
            owner=str(card["owned_by"])[:64] if card.get("owned_by") else None,
            token_ids=False,
            text=False,
            chat=False,
            context_tokens=context if 0 < context <= 2**24 else None,
        )
        server = _with(server, able)
        server = _with(server, _routes(server, api))
        server = _with(server, server.able.model_copy(update={"refused": _refused(server)}))
        _require_counted_stream(server)
        return server.able.model_copy(update=_of_tokens(server) if server.able.token_ids else {})
    except Unreachable as error:
        raise no_server(server.address, error.cause) from None


@contextmanager
def _unless_refused() -> Iterator[None]:
    """A refusal ends the block. Any other error is raised."""
    try:
        yield
    except Refused as error:
        if error.status not in REFUSALS:
            raise


def _with(server: AnyServer, able: Abilities) -> AnyServer:
    return replace(server, model=able.model, able=able)


def _card(server: AnyServer, model: str | None, likely: Sequence[str]) -> dict[str, Any]:
    try:
        listed = server.ask("/v1/models").get("data")
    except Unreachable:
        raise
    except ServerError:
        listed = None
    cards = {
        card["id"]: card
        for card in (listed if isinstance(listed, list) else ())
        if isinstance(card, dict) and isinstance(card.get("id"), str)
    }
    if model or not cards:
        name = model or next(iter(likely), FALLBACK_MODEL)
        return cards.get(name, {"id": name})
    ends = {name.rpartition("/")[2].casefold() for name in likely}
    fitting = [name for name in cards if name.rpartition("/")[2].casefold() in ends]
    if len(cards) > 1 and len(fitting) != 1:
        hint = suggestion(next(iter(likely), ""), cards)[:_SHOWN_CHARACTERS]
        raise BadInput(f"{server.address} has {len(cards)} models, so set server.model; {hint}")
    return cards[(fitting or [*cards])[0]]


def _routes(server: AnyServer, api: str | None) -> Abilities:
    refusals: list[Refused] = []

    def count(prompt: TextOrIds | Chat, asked: AnyServer = server) -> int | None:
        try:
            return asked.count(prompt) or 0
        except Refused as error:
            if error.status not in REFUSALS:
                raise
            refusals.append(error)
            return None

    found: dict[str, object] = {}
    if api != "chat":
        found = {"token_ids": count(_IDS) == len(_IDS), "text": count(_TEXT) is not None}
    if api != "completions":
        newer = _with(server, server.able.model_copy(update={"refused": ["max_tokens"]}))
        if count(messages(_TEXT)) is not None:
            found["chat"] = True
        elif count(messages(_TEXT), newer) is not None:
            found |= {"chat": True, "refused": newer.able.refused}
    if not any(found.values()):
        # Of the paths that it has, one says why.
        causes = sorted(refusals, key=lambda error: error.status == HTTPStatus.NOT_FOUND)
        if causes and causes[0].status == HTTPStatus.FORBIDDEN:
            raise causes[0]
        why = causes[0] if causes else "it miscounts a prompt"
        raise ServerError(
            f"{server.address} completes nothing of model {server.model} through OpenAI's API "
            f"({why}); check the URL and the model's name"
        )
    return server.able.model_copy(update=found)


def _prompts(server: AnyServer) -> Iterator[TextOrIds | Chat]:
    """One for each way in which timed requests may go."""
    if server.able.token_ids:
        yield _IDS
    if server.able.chat or server.able.text:
        yield server.tagged(messages(_TEXT))


def _refused(server: AnyServer) -> list[str]:
    options, refused = server.options(GREEDY), [*server.able.refused]

    def takes(prompt: TextOrIds | Chat, *names: str) -> bool:
        chosen = {name: options[name] for name in names if name not in refused}
        with _unless_refused():
            server.exchange("POST", *server.body(prompt, PROBE_TOKENS, chosen | {"stream": True}))
            return True
        return False

    for prompt in _prompts(server):
        # If it refuses to stream at all, no option is to blame.
        if not takes(prompt, *options) and takes(prompt):
            for name in options:
                beside = [USAGE] if name == RUNNING_USAGE else []
                refused += [] if takes(prompt, name, *beside) else [name]
    return refused


def _require_counted_stream(server: AnyServer) -> None:
    if server.able.token_ids:
        request = server.request(_IDS, PROBE_TOKENS, GREEDY)
    else:
        request = server.text_request(messages(_TEXT), 1, PROBE_TOKENS, GREEDY)
    (record,) = server.load([request], 1).run()
    if record.error and not record.is_rate_limited:
        raise ServerError(f"{server.address} gives no stream that can be timed: {record.error}")


def _cold_by(server: AnyServer) -> str | None:
    """A server may take an option and ignore it, so the option must turn a hit into a miss."""
    options = [name for name in ("cache_salt", "cache_prompt") if name not in server.able.refused]
    if server.able.owner in ENGINES and "cache_salt" in options:  # These need not report either.
        return "cache_salt"

    def cached_tokens(**given: object) -> object:
        answer = {}
        with _unless_refused():
            answer = server.ask(*server.body(_CACHED_IDS, PROBE_TOKENS, given))
        return ((answer.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens")

    if not options or not [cached_tokens(), cached_tokens()][1]:
        return None
    server.forget()
    values = server.options(GREEDY)
    return next((name for name in options if cached_tokens(**{name: values[name]}) == 0), None)


def _of_tokens(server: AnyServer) -> dict[str, object]:
    names_tokens = False
    with _unless_refused(), suppress(Unsupported, WrongAnswer):
        server.send(Ask("", _IDS, new_tokens=1))
        names_tokens = True
    try:
        has_tokenizer = all(server.tokenizer.encode_chats([messages(_TEXT)]))
    except ServerError:
        has_tokenizer = False
    return {"names_tokens": names_tokens, "tokenizer": has_tokenizer, "cold_by": _cold_by(server)}
