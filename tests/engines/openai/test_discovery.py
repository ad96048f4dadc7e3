import re
import time

import pytest

from k3repro.core.errors import BadInput, InfrastructureError, Refused, ServerError
from k3repro.engines.openai.any_server import AnyServer
from k3repro.engines.openai.discovery import discover
from k3repro.engines.openai.spelling import Spelling
from k3repro.machines.ports import free_ports
from tests.doubles.hosted_api import BEYOND_OPENAI, serving

TEXT = ("/v1/completions",)


def found(url, model=None, likely=("toy",)):
    return discover(AnyServer(url, 10), model, likely)


def connected(api):
    return AnyServer.of(api.url, 10, None, found(api.url))


def test_a_strict_chat_api_is_sent_only_what_it_takes():
    with serving(refuses=(*BEYOND_OPENAI, "max_tokens", "temperature")) as api:
        able = found(api.url)
    assert (able.model, able.token_ids, able.text, able.chat) == ("maker/Toy", False, False, True)
    assert set(able.refused) == set(api.refuses)
    assert api.bodies[-1]["stream_options"] == {"include_usage": True}
    assert sum(api.tokens) < 500


def test_a_server_of_text_completions_that_ignores_unknown_options():
    with serving(paths=TEXT, refuses=()) as api:
        able = found(api.url)
    assert (able.token_ids, able.text, able.chat, able.refused) == (False, True, False, [])


def test_a_gateway_keeps_its_own_spelling_of_the_path():
    with serving(paths=("/v4/chat/completions",)) as api:
        assert found(f"{api.url}/v4/chat/completions", "maker/Toy").chat


@pytest.mark.parametrize(
    ("traits", "model", "error", "words"),
    [
        ({"models": ("a", "b")}, None, BadInput, "has 2 models, so set server.model"),
        ({}, "misspelt", ServerError, "completes nothing of model misspelt"),
        ({"counts": False}, None, ServerError, "no stream that can be timed: no usage"),
        ({"key": "sesame"}, None, Refused, "401"),
        ({"most_streams": 0}, None, Refused, "^rate limited"),
    ],
)
def test_what_cannot_be_measured_is_named(traits, model, error, words):
    with serving(**traits) as api, pytest.raises(error, match=words):
        found(api.url, model)


def test_no_server():
    with pytest.raises(InfrastructureError, match="no server answers"):
        found(f"http://127.0.0.1:{free_ports(1)[0]}")


def test_an_untimed_request_waits_a_rate_limit_out(monkeypatch):
    with serving() as api:
        server, api.most_streams = connected(api), 0
        monkeypatch.setattr(time, "sleep", lambda _: setattr(api, "most_streams", 1))
        assert server.complete("Al has 2 maps and buys 3 more.", 9, []).text == "#### 5"


def test_random_words_have_their_exact_length_and_begin_anew_after_forget():
    with serving() as api:
        server = connected(api)
        chat = Spelling(server).words(range(1000, 1300))
        before = server.tagged(chat)
        server.forget()
        assert server.count(before) == server.count(server.tagged(chat)) == 300
        assert before[0]["content"][:40] != server.tagged(chat)[0]["content"][:40]


def test_text_is_cut_into_pieces_as_long_as_the_servers_tokens():
    text = " ".join(f"Harbour number {n} holds thirteen extraordinary barrels." for n in range(900))
    with serving() as api:
        spelling = Spelling(connected(api))
        (ids,) = spelling.encode([text])
        chat = [{"role": role, "content": text[:99]} for role in ("user", "assistant", "user")]
        assert spelling.chat(spelling.encode_chats([chat])[0]) == chat
    assert spelling.as_prompt(ids) == text
    assert len(ids) == pytest.approx(len(re.findall(r"\w+|\S", text)), rel=0.12)


@pytest.mark.parametrize("faults", [[500], [503, 429], [403, 403]])
def test_a_passing_fault_or_a_forbidden_route_hides_no_other(faults):
    with serving(paths=("/v1/chat/completions", *TEXT), faults=[*faults]) as api:
        able = found(api.url)
    assert (able.chat, able.text) == (True, 403 not in faults)


@pytest.mark.parametrize("refuses", [(), ("cache_salt", "min_p")])
def test_ids_are_checked_but_not_timed_where_the_cache_would_know_them(refuses):
    with serving(paths=TEXT, takes_ids=True, refuses=refuses) as api:
        able = found(api.url)
    assert (able.token_ids, able.names_tokens, able.cold_by) == (True, True, None)
    assert not able.may_time_ids(shares_prefixes=False)


def test_a_shared_prefix_leaves_each_prompt_its_own_end():
    with serving() as api:
        spelling = Spelling(connected(api))
        one, other = (
            spelling.words([*range(190), *[n] * 10])[0]["content"].split() for n in (1, 2)
        )
    assert one[:-10] == other[:-10] and all(map(str.__ne__, one[-10:], other[-10:]))


@pytest.mark.parametrize(
    ("traits", "cold_by"), [({"honours_salt": True}, "cache_salt"), ({"cache_block": 512}, None)]
)
def test_a_salt_counts_only_if_it_turns_a_hit_into_a_miss(traits, cold_by):
    with serving(paths=TEXT, takes_ids=True, refuses=(), **traits) as api:
        assert found(api.url).cold_by == cold_by


def test_a_chat_gets_room_to_think_where_the_server_has_it():
    question = "Al has 2 maps and buys 3 more."
    with serving(thinking_tokens=20) as api:
        server = connected(api)
        assert server.complete(question, 9, []).text == "#### 5"
        api.context_tokens = 100
        assert server.complete(question, 30, []).text == "#### 5"
