"""The `bench` command, which needs no recipe, no Prefect and no warehouse."""

import math
import os
import secrets
import signal
from typing import TYPE_CHECKING, Any, get_args

import click

from k3repro.cli import options
from k3repro.core.engine_flags import EngineName
from k3repro.core.errors import BadInput, UntrustedResult

if TYPE_CHECKING:
    from k3repro.tasks.benchmark.standalone_requests import BenchOrder

_STREAMS = 8
_REQUESTS_PER_STREAM = 4
_ARRIVALS_S = 30
_MOST_REQUESTS = 1_000_000


class _Number(click.FloatRange):
    """Click's range lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number.", param, ctx)
        return number


_TOKENS = click.IntRange(1, 2**24)
_MILLISECONDS = _Number(0, 86_400_000, min_open=True)


@click.command(context_settings={"show_default": True})
@click.argument("url")
@click.option(
    "--api",
    type=click.Choice([*get_args(EngineName), "completions", "chat"], case_sensitive=False),
    help="The API to call. With openai, it first finds out what the server can do. The default "
    "is the one that URL's path names, or else that of the server's engine, or else openai.",
)
@click.option(
    "--concurrency", type=click.IntRange(1, 4096), help=f"Streams at once.  [default: {_STREAMS}]"
)
@click.option(
    "--rate", type=_Number(0.001, 10_000), help="Poisson arrivals a second, in place of streams."
)
@click.option(
    "--requests",
    type=click.IntRange(1, _MOST_REQUESTS),
    help=f"How many to time. The default is {_REQUESTS_PER_STREAM} a stream, "
    f"or {_ARRIVALS_S} s of arrivals.",
)
@click.option("--input-tokens", type=_TOKENS, default=1024, help="The length of each prompt.")
@click.option("--output-tokens", type=_TOKENS, default=128, help="The length of each answer.")
@click.option(
    "--warmup-requests",
    type=click.IntRange(0, 4096),
    default=0,
    help="Untimed requests to send first.",
)
@click.option("--model", help="The model to ask for. The default is the first in /v1/models.")
@options.api_key
@click.option(
    "--seed", type=int, help="The seed of prompts and arrivals. The default is a fresh one."
)
@click.option("--temperature", type=_Number(0, 100), default=0.0, help="For sampling. 0 is greedy.")
@click.option(
    "--top-p",
    type=_Number(0, 1, min_open=True),
    default=1.0,
    help="Sample from this much of the probability mass.",
)
@click.option(
    "--stall-timeout",
    type=_Number(0, 86_400, min_open=True),
    default=60.0,
    help="Seconds without a token that count as a stall.",
)
@click.option("--slo-ttft-ms", type=_MILLISECONDS, help="Goodput counts requests within this TTFT.")
@click.option("--slo-tpot-ms", type=_MILLISECONDS, help="Goodput counts requests within this TPOT.")
@click.option(
    "--slo-latency-ms", type=_MILLISECONDS, help="Goodput counts requests within this latency."
)
@click.option(
    "--vocab-size",
    type=click.IntRange(20, 2**22),
    help="Token ids stay below it. The default is the highest id in a sample from /tokenize, "
    "or else 32000.",
)
@options.as_json
def bench(as_json: bool, **given: Any) -> int:
    """Measure one load on a running server, and store nothing.

    Exits with 1 if a request failed, a length was wrong or the client was the limit.
    """
    # NumPy would start a thread for every core, which spin beside the server for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from k3repro.cli.bench_output import print_report
    from k3repro.tasks.benchmark.standalone import bench

    report = bench(_order(given))
    print_report(report, as_json)
    if report.interrupted:
        return 128 + signal.SIGINT
    return UntrustedResult.exit_code if report.problems else 0


def _order(given: dict[str, Any]) -> "BenchOrder":
    from k3repro.core.workloads import Sampling, Slo, Workload
    from k3repro.engines.registry import parse_address
    from k3repro.tasks.benchmark.standalone_requests import BenchOrder, api_in

    rate, streams = given["rate"], given["concurrency"] or _STREAMS
    if rate and given["concurrency"]:
        raise BadInput("--rate sends by the clock, whatever is in flight; leave --concurrency out")
    key = options.usable_key(given["api_key"])
    limits = {name: given[f"slo_{name}"] for name in ("ttft_ms", "tpot_ms", "latency_ms")}
    address = parse_address(given["url"])
    usual = math.ceil(rate * _ARRIVALS_S) if rate else streams * _REQUESTS_PER_STREAM
    return BenchOrder(
        address=address,
        api=given["api"] or api_in(address),
        workload=Workload(
            input_tokens=given["input_tokens"],
            output_tokens=given["output_tokens"],
            sampling=Sampling(temperature=given["temperature"], top_p=given["top_p"]),
            concurrency=[] if rate else [streams],
            rate=[rate] if rate else [],
            slo=Slo(**limits) if any(limits.values()) else None,
        ),
        requests=given["requests"] or usual,
        warmup_requests=given["warmup_requests"],
        seed=secrets.randbits(32) if given["seed"] is None else given["seed"],
        stall_timeout_s=given["stall_timeout"],
        model=given["model"],
        vocab_size=given["vocab_size"],
        key=key,
        api_is_a_guess=not given["api"],
    )


COMMANDS = (bench,)
