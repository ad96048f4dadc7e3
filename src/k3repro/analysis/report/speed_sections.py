"""The sections that draw speeds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from k3repro.analysis.report.blocks import Block, Charts, Detail
from k3repro.analysis.report.charts import Axis, Chart, Mark, Rule, Series
from k3repro.analysis.report.curves import Panel, prefills, sweeps
from k3repro.analysis.report.published import Figure, figures, published_bars
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.speed_tables import speed_tables
from k3repro.core.statistics import Interval
from k3repro.core.workloads import PEAK

_THROUGHPUT = Axis("output tok/s, all streams")
_STREAM = Axis("tok/s of one stream")
_CONCURRENCY = Axis("concurrency", "log")
_LENGTH = Axis("prompt tokens", "log")
_SECONDS = Axis("seconds to the first token")


def frontier_blocks(subject: Subject) -> Iterator[Block]:
    charts = [
        Chart(
            panel.title,
            _STREAM,
            _THROUGHPUT,
            panel.series(subject, "stream_tok_s", "output_tok_s"),
            [one.rule(subject, "x") for one in panel.published(subject, "stream_tok_s", 1)]
            + _peaks(subject, panel),
        )
        for panel in sweeps(subject)
    ]
    if not subject.runs:
        charts += published_bars(subject, "output_tok_s", _THROUGHPUT.title)
        charts += published_bars(subject, "stream_tok_s", _STREAM.title)
    yield from _drawn(subject, charts, "a workload that decodes at a set concurrency")


def concurrency_blocks(subject: Subject) -> Iterator[Block]:
    charts = []
    for panel in sweeps(subject):
        rates = panel.series(subject, "concurrency", "output_tok_s")
        waits = panel.series(subject, "concurrency", "ttft_p50_ms")
        charts.append(Chart(panel.title, _CONCURRENCY, _THROUGHPUT, rates, _peaks(subject, panel)))
        charts.append(Chart(panel.title, _CONCURRENCY, Axis("median TTFT, ms", "log"), waits))
    yield from _drawn(subject, charts, "a workload that decodes at a set concurrency")
    for source in subject.sources:
        for table in speed_tables(source.run):
            if table.rows and not table.title.startswith("NOT TRUSTED"):
                yield Detail(subject.titled(table, source.run))


def prefill_blocks(subject: Subject) -> Iterator[Block]:
    charts = []
    for panel in prefills(subject):
        series = [_in_seconds(one) for one in panel.series(subject, "input_tokens", "ttft_p50_ms")]
        series += _published_prefills(subject, panel.published(subject, "ttft_p50_ms", 1))
        rates = panel.series(subject, "input_tokens", "prefill_tok_s")
        charts.append(Chart(panel.title, _LENGTH, _SECONDS, series))
        charts.append(Chart(panel.title, _LENGTH, Axis("prefill tok/s"), rates))
    if not subject.runs:
        for publication in subject.publications:
            series = _published_prefills(subject, figures([publication], "ttft_p50_ms"))
            charts.append(Chart(publication.model, _LENGTH, _SECONDS, series))
    yield from _drawn(subject, charts, "a workload of one output token at concurrency 1")


def _peaks(subject: Subject, panel: Panel) -> list[Rule]:
    return [one.rule(subject, "y") for one in panel.published(subject, "output_tok_s", PEAK)]


def _published_prefills(subject: Subject, found: Sequence[Figure]) -> list[Series]:
    return [
        Series(
            f"{one.system}, {one.of.arm}, published by {one.publication.name}",
            [Mark(one.of.input_tokens, one.value / 1000, one.system.accelerator)],
            subject.system_colour(one.publication, one.system),
            published=True,
        )
        for one in found
        if (one.of.output_tokens, one.of.concurrency) == (1, 1)
    ]


def _in_seconds(series: Series) -> Series:
    def scaled(ms: Interval | float) -> Interval:
        assert isinstance(ms, Interval)
        return Interval(ms.mean / 1000, ms.low and ms.low / 1000, ms.high and ms.high / 1000, ms.n)

    return replace(series, marks=[replace(mark, y=scaled(mark.y)) for mark in series.marks])


def _key(charts: Sequence[Chart]) -> str:
    series = [one for chart in charts for one in chart.series]
    marks = [mark for one in series if not one.published for mark in one.marks]
    sentences = {
        "Curves and their marks are measured, and whiskers are 95% intervals over repeats.": marks,
        "A hollow mark on a curve is a scout, measured once.": any(m.hollow for m in marks),
        "Dotted lines are published figures.": any(chart.rules for chart in charts),
        "Diamonds and hatched bars are published figures.": any(s.published for s in series),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _drawn(subject: Subject, charts: Sequence[Chart], needed: str) -> Iterator[Block]:
    if filled := [chart for chart in charts if chart.series]:
        yield Charts(filled, _key(filled))
    elif subject.runs:
        yield f"Nothing is drawn: there is no trusted cell of {needed}."
    else:
        yield "Nothing is drawn: this takes a run."
