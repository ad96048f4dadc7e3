"""What the user says of a result file that it cannot say itself."""

from dataclasses import dataclass, fields, replace

from k3repro.analysis.importers.results import ForeignResult, Prompts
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


def option(name: str) -> str:
    return "--" + name.replace("_", "-")
