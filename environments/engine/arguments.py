"""Job: what this interpreter's SGLang makes of a command line, without loading any weights."""

import argparse
import contextlib
import io
import traceback
from typing import Any, NoReturn

from . import cpu, job
from .command_lines import ParserRefusal, by_flag, flag_hint, reason_of


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ParserRefusal(message)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise ParserRefusal(message or "SGLang would exit without serving")


def check(arguments: list[str], resolve: bool, on_cpu: bool) -> dict[str, object]:
    """`problems`, and `gpus`: the ranks on all nodes together, once SGLang has resolved them."""
    if on_cpu:
        cpu.prepare()
    if resolve:
        _load_plugins()
    problems = _parsing_problems(arguments)
    if problems or not resolve:
        return {"problems": problems, "gpus": None}
    try:
        resolved = _resolve(arguments)
    except (Exception, SystemExit) as error:  # SGLang refuses with any type, and with bare asserts.
        traceback.print_exc()
        return {"problems": [f"SGLang refuses these settings: {reason_of(error)}"], "gpus": None}
    return {"problems": [], "gpus": _world_size(resolved)}


def _load_plugins() -> None:
    """A plugin may add choices to a flag, or change how it resolves."""
    try:
        from sglang.srt.plugins import load_plugins
    except ImportError:  # Before 0.5.11.
        return
    load_plugins()


def _parsing_problems(arguments: list[str]) -> list[str]:
    """argparse stops at its first complaint, so each flag is tried alone before all together."""
    from sglang.srt.server_args import ServerArgs

    parser = _Parser()
    ServerArgs.add_cli_args(parser)
    required = [action for action in parser._actions if action.required]
    for action in required:
        action.required = False
    problems = [problem for words in by_flag(arguments) if (problem := _problem(parser, words))]
    for action in required:
        action.required = True
    if not problems and (problem := _refusal(parser, arguments)):
        return [problem]
    return problems


def _problem(parser: _Parser, words: list[str]) -> str | None:
    flag = words[0].partition("=")[0]
    actions = parser._option_string_actions
    # argparse takes any unique prefix, which may mean another flag in the next release.
    if flag not in actions:
        return f"{flag}: this SGLang has no such flag{flag_hint(flag, actions)}"
    refusal = _refusal(parser, words)
    if refusal is None:
        retired = _is_retired(actions[flag])
        return f"{flag}: deprecated, and this SGLang ignores it; remove it" if retired else None
    if refusal.startswith("argument "):
        refusal = refusal.partition(": ")[2]
    return f"{flag}: {refusal.replace('unrecognized arguments', 'unexpected value')}"


def _is_retired(action: argparse.Action) -> bool:
    """SGLang's other `Deprecated…` actions still store their value."""
    return type(action).__name__ == "DeprecatedAction"


def _refusal(parser: _Parser, words: list[str]) -> str | None:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # `--help` prints thousands of lines.
            parser.parse_args(words)
    except Exception as error:  # argparse lets through whatever SGLang's own actions raise.
        return reason_of(error)
    return None


def _resolve(arguments: list[str]) -> dict[str, Any]:
    """The steps of a launch, up to where it starts its workers."""
    from sglang.srt.server_args import prepare_server_args

    # Older releases resolve as the record is built, and write the results into it.
    record = prepare_server_args(arguments)
    for step in ("resolve_once", "check_server_args"):
        if hasattr(record, step):
            getattr(record, step)()
    return dict(record.resolved_dict() if hasattr(record, "resolved_dict") else vars(record))


def _world_size(resolved: dict[str, Any]) -> int:
    tensor, pipeline, data = (int(resolved.get(f"{kind}_size") or 1) for kind in ("tp", "pp", "dp"))
    # Data-parallel attention divides the tensor-parallel ranks, and adds none.
    return tensor * pipeline * (1 if resolved.get("enable_dp_attention") else data)


def answer(
    resolve: bool,
    on_cpu: bool,
    arguments: list[str] | None = None,
    each: list[list[str]] | None = None,
) -> object:
    """One answer for `arguments`, or a list for `each`: importing SGLang is most of the cost."""
    if each is None:
        return check(arguments or [], resolve, on_cpu)
    if on_cpu:
        cpu.prepare()
    return [check(words, resolve, on_cpu=False) for words in each]


if __name__ == "__main__":
    job.run(answer)
