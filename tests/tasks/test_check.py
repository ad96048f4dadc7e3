import math

import pytest

from k3repro.core.check_specs import LogitCheck
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.records import LaunchRecord
from k3repro.core.reference import Position, read_reference
from k3repro.core.specs import Model
from k3repro.engines.sglang.client import SglangClient
from k3repro.tasks.check.compare import Observation, kl_divergence, logprob_error
from k3repro.tasks.check.reference import reference_from_file
from k3repro.tasks.check.suite import not_asked_for
from tests.doubles import fake_sglang
from tests.doubles.fake_engine import toy_reference
from tests.doubles.records import NOW, WEIGHTS
from tests.idle_checks import check_logits

LAUNCH = LaunchRecord(number=1, arm="baseline", started_at=NOW, command=[], env={})


def checks(server, limits=None):
    return list(
        check_logits(SglangClient(server.url, 30), LAUNCH, limits or LogitCheck(), toy_reference())
    )


@pytest.mark.parametrize(
    ("fault", "outcomes", "reason"),
    [
        ("none", ["passed", "passed"], ""),
        ("wrong-prefill", ["failed", "passed"], ""),
        ("late-decode", ["passed", "failed"], ""),
        ("second-best", ["passed", "failed"], "did not take the server's own best token"),
        ("refuses-logprobs", ["skipped", "skipped"], "does not support return_logprob"),
        ("nan-logprob", ["failed", "failed"], "not finite"),
    ],
)
def test_prefill_and_decode_catch_their_own_faults(fake_server, fault, outcomes, reason):
    prefill, decode = checks(fake_server("--fault", fault))
    assert [prefill.outcome, decode.outcome] == outcomes
    assert reason in (decode.reason or "")


def test_the_error_is_reported_and_held_to_the_limit(fake_server):
    server = fake_server("--fault", "wrong-prefill")
    prefill, decode = checks(server, LogitCheck(max_logprob_error=0.02))
    assert (prefill.outcome, prefill.observed) == ("passed", pytest.approx(0.01))
    assert (prefill.positions, decode.positions) == (27, 24)


def test_decoding_goes_on_after_a_near_tie(fake_server, monkeypatch):
    honest, tied_after = fake_sglang.next_logprobs, toy_reference().probes[0].token_ids[4]

    def with_tie(lead):
        def logprobs(token, shift=0.0):
            (first, value), (second, _), *rest = honest(token, shift).items()
            if token != tied_after:
                return honest(token, shift)
            pair = {first: value - 1 + lead, second: value - 1 - lead}
            return dict(sorted([*pair.items(), *rest], key=lambda item: -item[1]))

        return logprobs

    monkeypatch.setattr(fake_sglang, "next_logprobs", with_tie(1e-5))
    reference = toy_reference()
    monkeypatch.setattr(fake_sglang, "next_logprobs", with_tie(-1e-5))
    _, decode = check_logits(SglangClient(fake_server().url, 30), LAUNCH, LogitCheck(), reference)
    assert (decode.outcome, decode.positions) == ("passed", 24)
    assert decode.top1_agreement == 23 / 24


def test_without_a_reference_checks_are_skipped():
    skipped = not_asked_for(LAUNCH)
    assert {(check.outcome, bool(check.reason)) for check in skipped} == {("skipped", True)}


def test_a_server_that_gives_no_logprobs_passes_nothing(fake_server):
    with pytest.raises(ServerError, match="did not return the logprobs"):
        checks(fake_server("--fault", "no-logprobs"))


def observed(served):
    logprobs = [math.log(0.5), math.log(0.25)]
    position = Position(token_id=1, logprob=logprobs[0], top_ids=[1, 2], top_logprobs=logprobs)
    return Observation(position, {token: math.log(p) for token, p in served.items()})


def test_distance_by_hand():
    swapped = observed({1: 0.25, 2: 0.5})
    assert logprob_error(swapped) == pytest.approx(math.log(2))
    assert kl_divergence(swapped) == pytest.approx(0.25 * math.log(2))


def test_lists_that_share_no_token_do_not_agree():
    assert logprob_error(observed({3: 0.5, 4: 0.25})) == pytest.approx(math.log(2))
    assert logprob_error(observed({1: 0.5, 3: 0.25})) == 0  # A tie at the last place.


def test_a_reference_for_something_else_is_refused(tmp_path):
    path = tmp_path / "reference.json"
    path.write_text(toy_reference(WEIGHTS.tokenizer_sha256).model_dump_json())
    assert reference_from_file(path, Model(name="toy"), WEIGHTS).model == "toy"
    with pytest.raises(BadInput, match="for toy, not for other"):
        reference_from_file(path, Model(name="other"), WEIGHTS)
    with pytest.raises(BadInput, match="another tokenizer"):
        reference_from_file(
            path, Model(name="toy"), WEIGHTS.model_copy(update={"tokenizer_sha256": ""})
        )
    path.write_text(path.read_text()[:-100])
    with pytest.raises(BadInput, match=r"reference\.json: this is not a whole reference"):
        read_reference(path)
