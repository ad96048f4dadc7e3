"""The short ways to write a corpus and a workload's keys."""

from dataclasses import replace

from k3repro.core.workloads import Corpus, Trace
from k3repro.environments.loading import catalog
from k3repro.environments.loading.tree import YamlNode

_LISTS = ("rate", "headline", "also_repeat")


def written_out(document: YamlNode) -> YamlNode:
    """One recipe file or override, before it is laid over the recipe so far."""
    children = dict(document.children)
    if (corpus := children.get("corpus")) and not _names_a_spec(corpus):
        children["corpus"] = _afresh(_as_path(corpus), list(Corpus.model_fields))
    if (workloads := children.get("workloads")) and workloads.children:
        children["workloads"] = workloads.with_children(
            {name: _workload(workload) for name, workload in workloads.children.items()}
        )
    return document.with_children(children)


def _names_a_spec(corpus: YamlNode) -> bool:
    name = (corpus.text or "").casefold()
    named = name in catalog.shipped("corpus") or name.endswith((".yaml", ".yml"))
    return named or "extends" in corpus.children


def _workload(workload: YamlNode) -> YamlNode:
    children = dict(workload.children)
    for key in _LISTS:
        if key in children and _is_scalar(children[key]):
            children[key] = replace(children[key], value=[children[key]])
    if trace := children.get("trace"):
        facts = [key for key in Trace.model_fields if key != "speed"]
        children["trace"] = _afresh(_as_path(trace), facts)
    return workload.with_children(children) if children else workload


def _is_scalar(node: YamlNode) -> bool:
    return node.text is not None and node.value is not None


def _as_path(node: YamlNode) -> YamlNode:
    return replace(node, value={"path": node}, text=None) if _is_scalar(node) else node


def _afresh(node: YamlNode, facts: list[str]) -> YamlNode:
    """What was known of one file is not true of another."""
    named = [node.children[key] for key in ("path", "url") if key in node.children]
    if not any(map(_is_scalar, named)):
        return node
    removed = dict.fromkeys(facts, replace(node, value=None))
    return node.with_children(removed | node.children)
