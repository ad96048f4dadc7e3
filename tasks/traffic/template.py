"""A chat template's pieces, found by comparing chats that differ in one message.

That needs only token ids, so it works for Jinja, for Python and through a server.
"""

from collections.abc import Sequence

from k3repro.core.errors import BadInput
from k3repro.tasks.traffic.material import Template
from k3repro.tasks.traffic.prompt import Ids, common_start

_ONE, _OTHER = "Apples grow", "Why not swim"
_ROLES = ("user", "assistant", "user")

PROBES = [
    [{"role": role, "content": content} for role, content in zip(_ROLES, contents, strict=False)]
    for contents in (
        [_ONE],
        [_OTHER],
        [_ONE, _ONE, _ONE],
        [_ONE, _OTHER, _ONE],
        [_ONE, _ONE, _OTHER],
    )
]


def template_from(probes: Sequence[Ids]) -> Template:
    """From the ids of `PROBES`."""
    single, other_single, double, other_answer, other_input = probes
    start, end = _differing(single, other_single)
    if start >= end:
        raise BadInput(
            "the model's chat template leaves the user's message out; mend it, or give the "
            "workloads `prompts: random`"
        )
    answer_start, answer_end = _differing(double, other_answer)
    continues = common_start(single, double) == len(single)
    return Template(
        head=single[:start],
        tail=single[end:],
        opening=double[len(single) : answer_start] if continues else double[:0],
        bridge=double[answer_end : common_start(double, other_input)],
    )


def _differing(ids: Ids, other: Ids) -> tuple[int, int]:
    return common_start(ids, other), len(ids) - common_start(ids[::-1], other[::-1])
