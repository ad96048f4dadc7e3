"""The checks under load, at length, and without the server's logprobs."""

import pytest

from k3repro.core.check_records import CheckRecord, Evidence
from k3repro.core.check_specs import LogitCheck
from k3repro.core.reference import Noise, Setup
from k3repro.core.workloads import Sampling
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.server_info import chunk_tokens, served_setup
from k3repro.engines.sglang.stream import encode_request
from k3repro.tasks.check.background import Background
from k3repro.tasks.check.capture import captured_reference, with_noise
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.limits import limits_for, relation_of
from k3repro.tasks.check.probes import probe_prompts, prompts_of
from k3repro.tasks.check.scoring import Scoring
from k3repro.tasks.check.suite import Suite
from tests.doubles.records import WEIGHTS

pytestmark = pytest.mark.slow

CHECK = LogitCheck(probes=3, decode_tokens=12, long_tokens=400, sampled_tokens=512)


def examination(server, reference=None):
    api = SglangClient(server.url, 30)
    prompts = (
        prompts_of(reference)
        if reference
        else probe_prompts(CHECK, SglangClient(server.url, 30).tokenizer)
    )
    setup = served_setup(api.server_info(), "toy")
    return Examination(api, setup, prompts, reference, 20, 4, chunk_tokens=chunk_tokens(setup))


@pytest.fixture
def reference(fake_server):
    return captured_reference(examination(fake_server()), "toy", WEIGHTS)


def run_suite(server, reference, **options):
    suite = Suite(examination(server, reference), CHECK, "arm", 1, **options)
    background = Background(
        SglangClient(server.url, 30), [encode_request([1, 2], 50, Sampling())], 6
    )
    return [*suite.idle(), *suite.under_load(background)]


def named(results, outcome):
    return {result.record.name for result in results if result.record.outcome == outcome}


def test_an_honest_server_passes_every_check_and_each_position_is_kept(fake_server, reference):
    results = run_suite(fake_server(), reference)
    idle = {"logits-prefill", "logits-decode", "tokens-sampled"}
    assert named(results, "passed") == idle | {f"{name}-load" for name in idle} | {"logits-long"}
    assert all(len(result.rows) == result.record.positions for result in results)
    long = next(result for result in results if result.record.name == "logits-long")
    assert [row.position for row in long.rows] == list(range(400 - 256, 412))
    assert long.record.reference_id == reference.id


@pytest.mark.parametrize(
    ("faults", "failed"),
    [
        (["wrong-when-long"], {"logits-long"}),
        (["wrong-in-a-crowd"], {"logits-prefill-load", "logits-decode-load"}),
        (["always-greedy"], {"tokens-sampled", "tokens-sampled-load"}),
        (["refuses-logprobs", "wrong-in-a-crowd"], {"tokens-reference-load"}),
    ],
)
def test_a_fault_fails_its_own_check(fake_server, reference, faults, failed):
    assert named(run_suite(fake_server("--fault", *faults), reference), "failed") == failed


def test_the_worst_positions_are_given_as_text(fake_server, reference):
    suite = Suite(
        examination(fake_server("--fault", "wrong-when-long"), reference), CHECK, "arm", 1
    )
    (long,) = [found.record for found in suite.idle() if found.record.outcome == "failed"]
    context = "".join(map(chr, reference.probes[-1].token_ids[301:400]))
    quoted = long.worst[0].partition('after "')[2].partition('", expected')[0]
    assert (len(long.worst), len(quoted), quoted in context) == (3, 8, True)


def test_a_long_probe_within_one_prefill_chunk_passes_nothing(fake_server, reference):
    suite = Suite(examination(fake_server("--chunked-prefill-size", 400), reference), CHECK, "a", 1)
    (long,) = [found.record for found in suite.idle() if found.record.outcome == "skipped"]
    assert "400 tokens fit in the server's prefill chunk of 400" in long.reason


def test_a_load_that_breaks_down_passes_nothing(fake_server, reference):
    results = run_suite(fake_server("--fault", "http-500"), reference)
    assert not [name for name in named(results, "passed") if name.endswith("-load")]
    assert "the load beside it did not hold (HTTP 500" in results[-1].record.reason


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("none", set()),
        ("second-best", {"tokens-greedy", "tokens-long"}),
        ("always-greedy", {"tokens-sampled"}),
    ],
)
def test_kept_tokens_are_scored_by_another_server(fake_server, fault, failed):
    tuned = examination(fake_server("--fault", "refuses-logprobs", fault))
    kept = [
        d for d in Suite(tuned, CHECK, "tuned", 1, True, True).idle() if isinstance(d, Evidence)
    ]
    baseline = examination(fake_server())
    scoring = Scoring(CHECK, None, baseline.client, other=baseline.setup)
    results = [
        scoring.result(
            CheckRecord(arm="tuned", launch=1, name=evidence.name, outcome="skipped"),
            Evidence.model_validate_json(evidence.model_dump_json()),
        )
        for evidence in kept
    ]
    assert named(results, "failed") == failed
    assert named(results, "passed") == {"tokens-greedy", "tokens-long", "tokens-sampled"} - failed


def test_too_few_samples_to_catch_greedy_decoding_pass_nothing(fake_server, reference):
    few = CHECK.model_copy(update={"sampled_tokens": 16})
    *_, sampled = Suite(examination(fake_server(), reference), few, "arm", 1).idle()
    assert (sampled.record.outcome, "too few" in sampled.record.reason) == ("skipped", True)


B300 = Setup(accelerator="B300", engine="SGLang 1", dtype="bfloat16", settings={"tp_size": "8"})
FP8 = B300.model_copy(update={"settings": {"tp_size": "8", "kv_cache_dtype": "fp8"}})
MI355X = B300.model_copy(update={"accelerator": "MI355X"})


def test_one_server_s_noise_does_not_condemn_other_kernels_or_hardware(reference):
    noise = Noise(positions=3000, mean_kl=0.003, typical_kl=0.001, top1_agreement=0.98)
    calibrated = reference.model_copy(
        update={"setup": B300, "noise": {"same-config": {"decode": noise}}}
    )
    limits = [limits_for(CHECK, "prefill", setup, calibrated) for setup in (B300, FP8, MI355X)]
    assert [(one.relation, one.source, one.typical_kl(3000)) for one in limits] == [
        ("same-config", "noise", 0.002),
        ("changed-kernels", "ceiling", 0.05),
        ("other-hardware", "ceiling", 0.05),
    ]
    assert relation_of(Setup(), Setup()) == "other-hardware"
    assert limits_for(CHECK, "decode", FP8, calibrated, scorer=B300).relation == "changed-kernels"


def test_a_reference_keeps_the_worst_noise_of_checks_that_passed(reference):
    def seen(name, outcome, kl):
        figures = {"positions": 9, "mean_kl": 3 * kl, "typical_kl": kl, "top1_agreement": 1 - kl}
        return CheckRecord(arm="a", launch=1, name=name, outcome=outcome, **figures)

    first = with_noise(
        reference, "same-config", B300, [seen("logits-decode-load", "passed", 0.002)]
    )
    later = [seen("logits-decode", "passed", 0.001), seen("logits-decode", "failed", 0.5)]
    again = with_noise(first, "same-config", B300, later)
    assert again.noise["same-config"]["decode"].typical_kl == 0.002
    assert again.id == reference.id
