"""The real fixes, through the job that a run uses."""

import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.fixes.probing import probe_fixes
from k3repro.tasks.provision.engine import provision_engine


@pytest.mark.engine
def test_both_fixes_on_the_release_that_has_the_crash(user_cache):
    arm = "{flags: {speculative-algorithm: DSPARK}, fixes: [top-k-renorm, mla-head-pad]}"
    recipe = load_recipe("cpu-smoke", ["environment=cpu-sglang-0.5.16", f"arms.baseline={arm}"])
    renorm, pad = probe_fixes(recipe, provision_engine(recipe.environment))
    assert (renorm.verdict, pad.verdict) == ("needed", "not_applicable")
    assert "TypeError" in renorm.evidence
    assert renorm.hash != pad.hash
