"""The fix's three steps. Each imports the engine only once it has to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..base import Fix, Probe, Refusal, Target
from . import arm
from .recognition import require_known


class MlaHeadPad(Fix):
    name = "mla-head-pad"

    def probe(self, target: Target) -> Probe:
        if reason := arm.why_not_applicable(target):
            return Probe("not_applicable", reason)
        with _refusing("the unpatched prefill"):
            from .probing import observe

            probe = observe(target.device, arm.heads_per_rank(target))
        if probe.verdict == "needed":
            arm.require_supported(target)
            _known_registry()
        return probe

    def apply(self) -> None:
        """One assignment. The rest waits until SGLang builds the backend, on its own GPU."""
        backends = _known_registry()
        create_stock = backends["aiter"]

        def create_backend(runner: Any) -> Any:
            from .backend import create

            return create(runner, self, create_stock)

        backends["aiter"] = create_backend

    def self_test(self, target: Target) -> None:
        with _refusing("the padded prefill"):
            from .proving import prove

            prove(target.device, arm.heads_per_rank(target))


def _known_registry() -> Any:
    with _refusing("finding the AITER backend"):
        from sglang.srt.layers.attention import attention_registry

        require_known(Path(attention_registry.__file__).parents[2])
        if "aiter" not in attention_registry.ATTENTION_BACKENDS:
            raise Refusal("unrecognised SGLang: it registers no attention backend named aiter")
        return attention_registry.ATTENTION_BACKENDS


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Code that the fix was not written for can fail in any way."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"{what} failed with {type(error).__name__}: {error}") from error
