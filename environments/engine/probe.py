"""Job: whether this engine needs a fix, and if so, whether the fix works on this device."""

import traceback
from typing import Any

from . import cpu, job
from .fixes import load_fix
from .fixes.base import Refusal, Target


def probe(
    fix_name: str, on_cpu: bool, flags: dict[str, Any], model_config: dict[str, Any]
) -> dict[str, str]:
    if on_cpu:
        cpu.prepare()
    fix = load_fix(fix_name)
    target = Target("cpu" if on_cpu else "cuda", flags, model_config)
    try:
        found = fix.probe(target)
        if found.verdict == "needed":
            fix.apply()
            fix.self_test(target)
    except Exception as error:  # On code that it has never seen, a fix can fail in any way.
        cause = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        return {
            "verdict": "failed",
            "evidence": cause,
            "hash": fix.content_hash,
            "traceback": traceback.format_exc(),
        }
    return {"verdict": found.verdict, "evidence": found.evidence, "hash": fix.content_hash}


if __name__ == "__main__":
    job.run(probe)
