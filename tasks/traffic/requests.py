"""A workload's prompts as the requests that its server is sent."""

from collections.abc import Sequence
from dataclasses import replace

from k3repro.core.files import json_sha256
from k3repro.core.specs import Recipe
from k3repro.core.workloads import Workload
from k3repro.engines.client import Client
from k3repro.engines.openai.any_server import AnyServer
from k3repro.loadgen.dialect import Request
from k3repro.tasks.traffic.material import Material
from k3repro.tasks.traffic.prompt import Prompt, traffic_sha256

# Prompts that part at one token may still be spelt alike for a few.
_ALIKE_BY_CHANCE_TOKENS = 8


def is_sent_as_text(recipe: Recipe, workload: Workload) -> bool:
    leeway = recipe.leeway(workload)
    return bool(leeway and leeway.as_text)


def requests_for(
    api: Client, recipe: Recipe, material: Material, workload: Workload, prompts: Sequence[Prompt]
) -> list[Request]:
    spelling = material.spelling if is_sent_as_text(recipe, workload) else None
    requests = []
    for prompt in prompts:
        ids, shared = prompt.token_ids.tolist(), prompt.shared_tokens
        answer = (prompt.output_tokens, workload.sampling)
        if spelling:
            assert isinstance(api, AnyServer)
            chat = spelling.chat(ids) if workload.prompts == "text" else spelling.words(ids)
            request = api.text_request(chat, len(ids), *answer)
            # The shared start may be denser in tokens than the rest, but cannot become all of it.
            shared = max(spelling.framing_tokens, min(2 * shared, (shared + len(ids)) // 2))
            shared += _ALIKE_BY_CHANCE_TOKENS
        else:
            request = api.request(ids, *answer)
        request = replace(request, arrival_s=prompt.arrival_s, follows=prompt.follows)
        requests.append(replace(request, shared_tokens=shared))
    return requests


def sent_sha256(recipe: Recipe, workload: Workload, prompts: Sequence[Prompt]) -> str:
    """Text must not pass for the tokens that it stands for."""
    digest = traffic_sha256(prompts)
    return json_sha256(["as text", digest]) if is_sent_as_text(recipe, workload) else digest
