"""An arm that is wrong only on long prompts, from its checks to the cells that it goes on to."""

from k3repro.core.check_records import Evidence, Transcript
from k3repro.core.reference import Setup
from k3repro.engines.sglang.client import SglangClient
from k3repro.tasks.check.arm import ArmChecks
from k3repro.tasks.check.probes import probe_prompts
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server
from k3repro.tasks.share.audit_checks import check_problems
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records


def test_a_scorer_that_fails_long_scores_short_output_and_skips_long_cells(tmp_path, fake_server):
    recipe = records.recipe(
        "arms.tuned.flags={speculative-algorithm: NGRAM}",
        "checks.logits={reference: baseline, probes: 1, decode_tokens: 4, long_tokens: 400}",
        "workloads.long={input_tokens: 900, output_tokens: 1, concurrency: 1, headline: [peak]}",
    )
    run = Run(RunFolder(tmp_path), records.run(recipe=recipe, cells=(), checks=()), 0)
    launch = run.add_launch("tuned", [], {})
    for name, length in {"tokens-greedy": 2, "tokens-long": 404}.items():
        text = Transcript(probe="p", token_ids=[0] * length, prompt_tokens=1, first=1)
        run.keep_evidence(launch, Evidence(name=name, setup=Setup(), transcripts=[text]))
    api, check = (
        SglangClient(fake_server("--fault", "wrong-when-long").url, 30),
        recipe.checks.logits,
    )
    server = Server(run.add_launch("baseline", [], {}), api, api.server_info())
    ArmChecks(
        run, server, check, None, probe_prompts(check, SglangClient(api.url, 30).tokenizer)
    ).idle()

    short, long, *own = run.record.checks
    assert (short.outcome, long.is_unjudged) == ("passed", True)
    assert [(c.name, c.context_tokens) for c in own if c.outcome == "failed"] == [
        ("logits-long", 404)
    ]
    assert {key.workload for key in run.record.pending_cells("baseline")} == {"sweep"}
    assert {cell.key.workload for cell in run.record.skipped_cells} == {"long"}
    assert not [problem for c in own for problem in check_problems(run.folder, run.record, c)]
    forged = own[0].model_copy(update={"context_tokens": 900})
    assert "context_tokens is given as 900" in next(check_problems(run.folder, run.record, forged))
