"""Job: what this interpreter's vLLM makes of a command line, without loading any weights."""

import argparse
import contextlib
import io
import traceback
from typing import Any

from . import job
from .command_lines import by_flag, flag_hint, reason_of


def answer(
    resolve: bool,
    on_cpu: bool,
    arguments: list[str] | None = None,
    each: list[list[str]] | None = None,
) -> object:
    """One answer for `arguments`, or a list for `each`. A CPU needs nothing prepared."""
    if each is None:
        return check(arguments or [], resolve)
    return [check(words, resolve) for words in each]


def check(arguments: list[str], resolve: bool) -> dict[str, object]:
    """`problems`, and `gpus`: the ranks on all nodes together, once vLLM has resolved them."""
    parser, serve = _parser()
    command, model, *flags = arguments
    # A parser stops at its first complaint, so each flag is tried alone before all together.
    problems = []
    for words in by_flag(flags):
        flag, known = words[0].partition("=")[0], serve._option_string_actions
        if flag not in known:
            problems.append(f"{flag}: this vLLM has no such flag{flag_hint(flag, known)}")
        elif refusal := _refusal(parser, [command, model, *words]):
            problems.append(f"{flag}: {refusal}")
    if problems or not resolve:
        return {"problems": problems, "gpus": None}
    try:
        parallel = _resolve(parser.parse_args(arguments)).parallel_config
    except (Exception, SystemExit) as error:  # vLLM refuses with any type, and with bare asserts.
        traceback.print_exc()
        return {"problems": [f"vLLM refuses these settings: {reason_of(error)}"], "gpus": None}
    return {"problems": [], "gpus": parallel.world_size_across_dp}


def _parser() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """That of the `vllm` command, and that of `vllm serve` within it."""
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    return parser, ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))


def _refusal(parser: argparse.ArgumentParser, words: list[str]) -> str | None:
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
            parser.parse_args(words)
    except SystemExit:
        complaint = said.getvalue().rpartition("error: ")[2]
        if complaint.startswith("argument "):
            complaint = complaint.partition(": ")[2]
        return " ".join(complaint.split()) or "vLLM would exit without serving"
    except Exception as error:  # argparse lets through whatever vLLM's own types raise.
        return reason_of(error)
    return None


def _resolve(arguments: argparse.Namespace) -> Any:
    """The steps of `vllm serve`, up to where it starts its workers."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.usage.usage_lib import UsageContext

    ServeSubcommand().validate(arguments)
    arguments.model = arguments.model_tag
    settings = AsyncEngineArgs.from_cli_args(arguments)
    return settings.create_engine_config(usage_context=UsageContext.OPENAI_API_SERVER)


if __name__ == "__main__":
    job.run(answer)
