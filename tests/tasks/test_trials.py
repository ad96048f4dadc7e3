from k3repro.core.records import LaunchRecord
from k3repro.engines.sglang.client import SglangClient
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.serve.server import Server
from k3repro.tasks.shakedown.trials import Trials
from k3repro.tasks.traffic.material import Material
from tests.doubles import records


def test_the_draft_runs_after_the_longest_prompts():
    """DSpark refuses logprobs and a prefill cell decodes nothing, so neither would show that."""
    recipe = load_recipe("wafer-mi355x", ["workloads={sweep-text: null, sampled: null}"])
    launch = LaunchRecord(number=1, arm="tuned", started_at=records.NOW, command=[], env={})
    trials = Trials(
        recipe, Server(launch, SglangClient("http://127.0.0.1:1", 1), {}), Material(163_840)
    )
    assert {trial.what for trial in trials} >= {
        "80 x 1,024 in and 400 out",
        "1 x 172,000 in and 32 out",
        "1 x 40,000 in and 32 out",
    }
