"""Making a reference outside a run, and measuring a correct server's distance from one."""

from k3repro.core.check_records import CheckRecord
from k3repro.core.check_specs import LogitCheck, Relation
from k3repro.core.errors import BadInput, InfrastructureError, UntrustedResult
from k3repro.core.progress import log, step
from k3repro.core.reference import Reference
from k3repro.core.specs import Recipe, is_commit
from k3repro.engines.client import Unsupported, WrongAnswer
from k3repro.environments.loading.rules import LARGEST_COMPUTED
from k3repro.tasks.check.capture import captured_reference, with_noise
from k3repro.tasks.check.probes import probe_prompts
from k3repro.tasks.check.reference import computed_reference
from k3repro.tasks.check.standalone import Checker
from k3repro.tasks.check.target import Access, Target, connect
from k3repro.tasks.provision.engine import ready_engine
from k3repro.tasks.provision.locking import lock_recipe
from k3repro.tasks.serve.endpoint import endpoint_api, narrowed_to_endpoint
from k3repro.tasks.traffic.tokenizer import tokenizer_for
from k3repro.weights.model_files import fetch_description, fetch_weights

_USUAL_STREAMS = 64
_NOTHING_WRITTEN = "so nothing was written"


def reference_from_weights(recipe: Recipe) -> Reference:
    check, model = recipe.checks.logits or LogitCheck(), recipe.model
    if (model.size_bytes or 0) > LARGEST_COMPUTED:
        raise BadInput(
            f"{model.name} is too large for its reference to be computed here; start a server "
            "that you trust, and name it with --endpoint"
        )
    if not check.is_computed:
        method = "plain-k3" if model.generator == "k3-mini" else "transformers"
        check = check.model_copy(update={"reference": method})
    recipe = lock_recipe(recipe)
    engine = ready_engine(recipe)
    weights, trusted = fetch_weights(recipe.model), recipe.trusts_remote_code
    return computed_reference(check, recipe.model, weights, engine, engine.built, trusted)


def reference_from_server(recipe: Recipe, repeats: int, streams: int | None) -> Reference:
    """The recipe says what the server serves, and on what."""
    check, model = recipe.checks.logits or LogitCheck(), recipe.model
    recipe = narrowed_to_endpoint(recipe)
    api, able = endpoint_api(recipe), recipe.server.abilities
    if able and not (able.names_tokens and able.tokenizer):
        raise BadInput(f"{api.url} cannot give a reference: that takes /tokenize and logprobs")
    access = Access(
        api.url,
        api.timeout_s,
        api.key,
        "completions" if able else recipe.environment.engine,
        able.model if able else None,
        recipe.hardware.accelerator,
    )
    target = connect(access)
    if target.speculates:
        raise BadInput(
            "the server speculates, which is what a reference is there to test; start it without "
            "speculative decoding"
        )
    streams = target.streams(streams, _USUAL_STREAMS)
    served = str(target.server.resolved.served_name)
    if model.name.casefold() not in served.casefold():
        log.warning('Warning: the server calls its model "%s", not %s', served, model.name)
    revision = model.revision if is_commit(model.revision) else None
    weights = fetch_description(model).model_copy(update={"revision": revision})
    prompts = probe_prompts(check, tokenizer_for(recipe, None))
    if max(max(prompt.token_ids) for prompt in prompts) >= weights.vocab_size:
        raise BadInput(f"the server has another tokenizer than {model.name}; name its own recipe")
    if not all(prompt.fits(target.server) for prompt in prompts):
        raise BadInput(
            f"the server holds {target.server.longest_request_tokens:,} tokens, which is less "
            "than a probe; lower checks.logits.long_tokens or decode_tokens"
        )
    try:
        with step(f"Capturing {len(prompts)} probes from {api.url}"):
            examination = target.examination(prompts, None, check.top_k)
            reference = captured_reference(examination, model.name, weights)
    except Unsupported as error:
        raise BadInput(f"{error}, so it cannot give a reference") from None
    except WrongAnswer as error:
        raise UntrustedResult(f"{error}, {_NOTHING_WRITTEN}") from None
    return calibrated(reference, target, "same-config", repeats, streams, check)


def calibrated(
    reference: Reference,
    target: Target,
    relation: Relation,
    repeats: int,
    streams: int | None,
    check: LogitCheck | None = None,
) -> Reference:
    """The server is held to the ceiling, and not to the noise that is known already."""
    most = target.streams(streams, _USUAL_STREAMS)
    loads = sorted({most // part for part in (16, 4) if most // part > 1} | {most} - {0})
    limits = (check or LogitCheck()).model_copy(update={"relation": relation, "sampled_tokens": 0})
    checker = Checker(target, reference.model_copy(update={"noise": {}}), limits)
    records = []
    for repeat in range(1, repeats + 1):
        log.info("Measuring noise, repeat %d of %d", repeat, repeats)
        for result in checker.results(loads):
            record = result.record
            if record.outcome == "failed":
                raise UntrustedResult(f"{_failure(record)}, {_NOTHING_WRITTEN}")
            if record.outcome == "skipped":
                log.warning("Warning: %s adds no noise, since %s", record.name, record.reason)
            records.append(record)
    if not any(record.outcome == "passed" and record.typical_kl is not None for record in records):
        raise InfrastructureError(f"the server gave no logprobs to measure, {_NOTHING_WRITTEN}")
    return with_noise(reference, relation, target.setup, records)


def _failure(record: CheckRecord) -> str:
    cause = record.reason or f"{record.metric} is {record.observed:.3g}, above {record.limit:.3g}"
    return f"the server fails {record.name} ({cause}), which is more than noise"
