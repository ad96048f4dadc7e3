"""What the user says of a result file that it cannot say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from k3repro.analysis.importers.results import ForeignResult, Prompts, parallelism
from k3repro.core.engine_flags import PARALLELISM_KINDS
from k3repro.core.errors import BadInput

# A file knows these only by a server's alias or a cluster's name, which the user may put right.
_LABELS = ("model", "accelerator")
_LENGTH_SLACK = 0.5


@dataclass(frozen=True)
class Statement:
    team: str | None = None
    model: str | None = None
    accelerator: str | None = None
    gpus: int | None = None
    nodes: int | None = None
    parallelism: tuple[tuple[str, int], ...] | None = None
    speculative: bool | None = None
    prompts: Prompts | None = None
    concurrency: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    def added_to(self, result: ForeignResult) -> ForeignResult:
        """It fills gaps, and never overrules what was counted."""
        for name in (field.name for field in fields(self) if field.name != "team"):
            owner = result.system if hasattr(result.system, name) else result
            said, given = getattr(self, name), getattr(owner, name)
            if said is None or (name == "concurrency" and result.rate):
                continue
            if given is None or name in _LABELS:
                changed = replace(owner, **{name: said})
                result = (
                    changed
                    if isinstance(changed, ForeignResult)
                    else replace(result, system=changed)
                )
            elif abs(given - said) > _LENGTH_SLACK if isinstance(given, float) else given != said:
                raise BadInput(f"it gives {name} as {given}; leave out {option(name)}")
        return result


def stated_parallelism(sizes: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    """From such as `{"tp": 8}`."""
    if any(kind not in PARALLELISM_KINDS or size < 1 for kind, size in sizes.items()):
        raise BadInput(
            f"parallelism gives sizes of at least 1 to any of {', '.join(PARALLELISM_KINDS)}"
        )
    return parallelism({f"{kind}-size": size for kind, size in sizes.items()})


def option(name: str) -> str:
    return "--" + name.replace("_", "-")
