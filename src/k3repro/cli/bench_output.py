"""What `bench` prints. It is apart from `output`, which imports the warehouse."""

import json
import re
from datetime import datetime

import click

from k3repro.tasks.benchmark.standalone import BenchResult

_FIGURE = re.compile(r"\{(\w+)\}")
_LINES = {
    "Requests": "{requests} in {duration_s} s, {failed_requests} failed",
    "Streams held": "{mean_concurrency} on average, {max_concurrency} at most",
    "Tokens": "{input_tokens_total} in, {output_tokens_total} out, {cached_tokens_total} cached",
    "Output tok/s": "{output_tok_s}, and {steady_output_tok_s} in the steady state",
    "Total tok/s": "{total_tok_s}, and {steady_total_tok_s} in the steady state",
    "Stream tok/s": "{stream_tok_s}",
    "TTFT ms": "p50 {ttft_p50_ms}, p90 {ttft_p90_ms}, p99 {ttft_p99_ms}",
    "TPOT ms": "p50 {tpot_p50_ms}, p90 {tpot_p90_ms}, p99 {tpot_p99_ms}",
    "Gap ms": "p50 {gap_p50_ms}, p90 {gap_p90_ms}, p99 {gap_p99_ms}, longest {gap_max_ms}",
    "Latency ms": "p50 {latency_p50_ms}, p90 {latency_p90_ms}, p99 {latency_p99_ms}",
    "Goodput": "{goodput_tok_s} tok/s, {goodput_requests_s} req/s, attainment {slo_attainment}",
    "Prompts": "{prompts}, accept length {accept_length}",
    "Client": "{client_cpu_share} of a core, {client_lag_mean_ms} ms of lag on average",
}


def print_report(report: BenchResult, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(report.row, indent=2, default=datetime.isoformat))
    else:
        for title, line in _LINES.items():
            if any(report.row[name] is not None for name in _FIGURE.findall(line)):
                figures = _FIGURE.sub(lambda match: _shown(report.row[match[1]]), line)
                click.echo(f"{title:<14}{figures}")
    for kind, notes in (("warning", report.warnings), ("error", report.problems)):
        for note in notes:
            # A server's escape sequences must not reach the terminal.
            text = "".join(letter if letter.isprintable() else "?" for letter in note)
            click.echo(f"{kind}: {text}", err=as_json)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "unknown" if value is None else str(value)
