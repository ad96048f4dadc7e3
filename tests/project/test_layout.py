"""What import-linter cannot hold: who may know an engine's words, and who may use old names."""

import ast
import re

import pytest

from k3repro._released.table import MODULES, NAMES
from k3repro.engines.sglang.flags import RULES
from k3repro.engines.sglang.kind import KIND
from tests.support import ROOT

SOURCE = ("flows", "tasks", "environments", "expectations", "warehouse", "src/k3repro")
# vLLM, and any other server, has some routes and flags of the same names.
MAY_KNOW_SGLANG = (
    "engines/sglang/",
    "engines/vllm/",
    "engines/openai/",
    "environments/engine/",
    "analysis/importers/",
    "_released/",
)
# These name the parallel sizes as a file of claims does, and one flag that every engine has.
SIZES = {"tp-size", "pp-size", "dp-size", "dcp-size", "ep-size"}
OWN_WORDS = {"src/k3repro/core/engine_flags.py": {*SIZES, "kv-cache-dtype"}}


def python_files(*folders):
    return sorted(path for folder in folders for path in (ROOT / folder).rglob("*.py"))


def strings(source):
    """Those that code uses. A docstring only explains."""
    tree = ast.parse(source)
    bare = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node.value for node in constants if node not in bare and isinstance(node.value, str)]


def sglangs_words():
    """Flags from every shipped recipe and from the engine's own folder, and then its other words."""
    shipped = "".join(path.read_text() for path in (ROOT / "environments/recipes").rglob("*.yaml"))
    flags = set(
        re.findall(r"\b(?:tp|pp|dp|dcp|ep)-size|(?<=[ {])[a-z]+(?:-[a-z]+){2,}(?=: )", shipped)
    )
    flags -= {"top-k-renorm", "mla-head-pad"}
    flags |= {*vars(RULES.names).values(), *KIND.dummy_weights, *KIND.sized_by_streams}
    flags |= {"speculative-algorithm", "attention-backend", "nccl-port", "model-path"}
    settings = {flag.replace("-", "_") for flag in flags if flag.count("-") > 1}
    settings.remove("trust_remote_code")  # That is transformers' word.
    routes = {"/generate", "/server_info", "/flush_cache", "/health_generate"}
    lines = {"Load weight", "Decode batch", "fired up", "server_args", "kill_process_tree"}
    lines |= {"sglang.srt"}
    return flags | settings | routes | lines | {"max_total_num_tokens", "max_req_input_len"}


def leaks(source, words):
    found = "\n".join(strings(source))
    variables = set(re.findall(r"SGLANG_\w+", found))
    return variables | {word for word in words if re.search(rf"(?<![\w-]){word}\b", found)}


def test_only_its_own_folder_knows_sglangs_flags_routes_and_log_lines():
    words, found = sglangs_words(), {}
    assert len(words) > 30
    for path in python_files(*SOURCE):
        name = str(path.relative_to(ROOT))
        if not any(folder in name for folder in MAY_KNOW_SGLANG):
            found[name] = leaks(path.read_text(), words) - OWN_WORDS.get(name, set())
    assert {name: leaked for name, leaked in found.items() if leaked} == {}


@pytest.mark.parametrize(
    ("source", "leaked"),
    [
        ('flags.get("tp-size")', {"tp-size"}),
        ('post(f"{url}/generate")', {"/generate"}),
        ('info["chunked_prefill_size"]', {"chunked_prefill_size"}),
        ('env["SGLANG_HOST_IP"] = 1', {"SGLANG_HOST_IP"}),
        ('"""It explains tp-size."""', set()),
    ],
)
def test_a_leak_is_noticed(source, leaked):
    assert leaks(source, sglangs_words()) == leaked


def test_no_step_names_vllm():
    assert [path for path in python_files("tasks") if "vllm" in path.read_text().lower()] == []


def old_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("k3repro."):
            module = node.module.removeprefix("k3repro.")
            for name in (alias.name for alias in node.names):
                if {module, f"{module}.{name}"} & MODULES.keys() or name in NAMES.get(module, ()):
                    yield f"{module}:{name}"


def test_nothing_here_is_imported_by_an_old_name():
    files = [
        path for path in python_files(*SOURCE, "tests", "benchmarks") if "released" not in path.stem
    ]
    found = {str(path): list(old_imports(path.read_text())) for path in files}
    assert {path: names for path, names in found.items() if names} == {}
    assert list(old_imports("from k3repro.tasks.process import ports")) == ["tasks.process:ports"]
