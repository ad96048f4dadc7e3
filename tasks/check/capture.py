"""A reference from a live server, and its noise."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from k3repro.core.check_records import DECODE, LONG, CheckRecord
from k3repro.core.check_specs import Relation
from k3repro.core.crashes import during
from k3repro.core.records import WeightsRecord
from k3repro.core.reference import Noise, Pass, Probe, Reference, Setup
from k3repro.engines.client import Ask
from k3repro.tasks.check.evidence import Examination
from k3repro.tasks.check.expected import score
from k3repro.tasks.check.scoring import pass_of


def captured_reference(examination: Examination, model: str, weights: WeightsRecord) -> Reference:
    """One request at a time. Every position is teacher-forced, so none depends on a cache."""
    client, probes = examination.client, []
    for prompt in examination.prompts:
        with during(check=LONG if prompt is examination.long_prompt else DECODE):
            ids = client.send(Ask(prompt.name, prompt.token_ids, prompt.decode_tokens)).token_ids
            client.forget()
            positions = score(client, prompt.name, ids, prompt.first, examination.top_k)
        probe = Probe(
            name=prompt.name,
            token_ids=ids,
            prompt_tokens=len(prompt.token_ids),
            positions=positions,
            first=prompt.first,
        )
        probes.append(probe)
    return Reference(
        model=model,
        revision=weights.revision,
        weights_sha256=weights.sha256,
        tokenizer_sha256=weights.tokenizer_sha256,
        method=f"a server: {described(examination.setup)}",
        made_at=datetime.now(UTC),
        setup=examination.setup,
        probes=probes,
    )


def described(setup: Setup) -> str:
    return f"{setup.engine or 'an unknown engine'} on {setup.accelerator or 'unknown hardware'}"


def with_noise(
    reference: Reference, relation: Relation, setup: Setup, checks: Iterable[CheckRecord]
) -> Reference:
    """Add what a correct server's checks saw. Each pass keeps the worst that it has ever had."""
    seen: dict[Pass, list[Noise]] = {k: [n] for k, n in reference.noise.get(relation, {}).items()}
    for check in checks:
        if check.outcome == "passed" and check.typical_kl is not None:
            figures = check.model_dump(include=set(Noise.model_fields))
            noise = Noise(**figures, measured_on=described(setup))
            seen.setdefault(pass_of(check.name), []).append(noise)
    worst = {kind: _worst(noises) for kind, noises in seen.items()}
    return reference.model_copy(update={"noise": reference.noise | {relation: worst}})


def _worst(noises: Sequence[Noise]) -> Noise:
    update = {
        "mean_kl": max(noise.mean_kl for noise in noises),
        "top1_agreement": min(noise.top1_agreement for noise in noises),
    }
    return max(noises, key=lambda noise: noise.typical_kl).model_copy(update=update)
