"""Filling in what a recipe's traces and corpus say of themselves.

A stored recipe has all of it already, so it opens where those files are gone.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from k3repro.core.errors import BadInput, suggestion
from k3repro.environments.loading import catalog
from k3repro.environments.loading.tree import YamlNode, name_from
from k3repro.inputs.passages import parse_passages
from k3repro.inputs.saved_text import read_bytes
from k3repro.inputs.traces import read_trace, trace_facts


def with_file_facts(tree: YamlNode) -> YamlNode:
    children = dict(tree.children)
    if "corpus" in children:
        children["corpus"] = _corpus(children["corpus"])
    if (workloads := children.get("workloads")) and workloads.children:
        children["workloads"] = workloads.with_children(
            {name: _workload(workload) for name, workload in workloads.children.items()}
        )
    return tree.with_children(children)


def _corpus(corpus: YamlNode) -> YamlNode:
    source = corpus.children.get("path") or corpus.children.get("url")
    if not source or not isinstance(source.value, str):
        return corpus
    path = Path(source.value)
    facts = {"name": name_from(path.stem, source.where)}
    if "path" in corpus.children and "sha256" not in corpus.children:
        if not path.exists() and not path.suffix:
            hint = suggestion(path.name, catalog.shipped("corpus"))
            raise BadInput(f'{source.where}: no corpus or file is called "{path.name}"; {hint}')
        data = read_bytes(path)
        parse_passages(path, data)
        facts["sha256"] = replace(source, value=hashlib.sha256(data).hexdigest())
    return corpus.with_children(facts | corpus.children)


def _workload(workload: YamlNode) -> YamlNode:
    trace = workload.children.get("trace")
    source = trace.children.get("path") if trace else None
    if not trace or not source or not isinstance(source.value, str):
        return workload
    lengths = [workload.children.get(key) for key in ("input_tokens", "output_tokens")]
    if "requests" in trace.children and all(n and n.layer <= source.layer for n in lengths):
        return workload
    shapes = read_trace(Path(source.value))
    facts = trace_facts(shapes)
    if (pinned := trace.children.get("sha256")) and pinned.value != facts["sha256"]:
        raise BadInput(
            f"{pinned.where}: {source.value} is not the trace that is pinned here; put that "
            "back, or name the file again with --set"
        )
    longest = max(shapes, key=lambda shape: shape.input_tokens + shape.output_tokens)
    filled = _nodes(
        source, {"input_tokens": longest.input_tokens, "output_tokens": longest.output_tokens}
    )
    filled["trace"] = trace.with_children(trace.children | _nodes(source, facts))
    return workload.with_children(workload.children | filled)


def _nodes(source: YamlNode, values: Mapping[str, str | int | float | None]) -> dict[str, YamlNode]:
    """A complaint about one of them points at where the file was named."""
    return {key: replace(source, value=value, text=None) for key, value in values.items()}
