"""Each command's usage, description and options, from the click tree."""

import inspect
import re
from collections.abc import Iterator

import click

from k3repro.cli.sections import SECTIONS
from tools.manual.markdown import Block, link, paragraphs, span, table

# An option whose real default is worked out later states it in its help, as click would.
_STATED_DEFAULT = re.compile(r"\s*\[default: (.+)\]$")


def blocks(cli: click.Group) -> dict[str, Block]:
    """The list of commands, and then each command in the order of that list."""
    listed = [(title, name) for title, names in SECTIONS.items() for name in names]
    listed += (("Other", name) for name in sorted(cli.commands.keys() - {n for _, n in listed}))
    rows, own = [], {}
    for title, name in listed:
        for path, command in _with_subcommands(name, cli.commands[name]):
            own[f"command {path}"] = block(path, command)
            if not isinstance(command, click.Group):
                rows.append((title, link(f"`{path}`"), command.get_short_help_str(limit=200)))
    return {"commands": Block(table(("Task", "Command", "What it does"), rows))} | own


def _with_subcommands(path: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    yield path, command
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from _with_subcommands(f"{path} {name}", subcommand)


def block(path: str, command: click.Command) -> Block:
    context = click.Context(command)
    usage = " ".join(["k3repro", path, *command.collect_usage_pieces(context)])
    options = [one for one in command.params if isinstance(one, click.Option) and not one.hidden]
    parts = [
        f"### `{path}`",
        f"```text\n{usage}\n```",
        paragraphs(inspect.cleandoc(command.help or "")),
    ]
    if options:
        parts.append(table(("Option", "Default", "Meaning"), (_row(o, context) for o in options)))
    bare = [] if command.help else [path]
    bare += (f"{path} {option.opts[-1]}" for option in options if not option.help)
    return Block("\n\n".join(parts), [f"`k3repro {name}` has no help; add it" for name in bare])


def _row(option: click.Option, context: click.Context) -> tuple[str, str, str]:
    names = ", ".join([*option.opts, *option.secondary_opts])
    written = names if option.is_flag else f"{names} {_placeholder(option, context)}"
    meaning, kind = _STATED_DEFAULT.sub("", option.help or ""), option.type
    if isinstance(kind, click.IntRange | click.FloatRange):
        meaning += f" Range: {span(kind.min, kind.max, kind.min_open, kind.max_open)}."
    return f"`{written}`", _default(option), meaning


def _placeholder(option: click.Option, context: click.Context) -> str:
    if option.metavar:
        return option.metavar
    if isinstance(option.type, click.Choice):
        return option.make_metavar(context).strip("[]{}")
    if isinstance(option.type, click.types.IntParamType):
        return "N"
    if isinstance(option.type, click.types.FloatParamType):
        return "NUMBER"
    return option.make_metavar(context)


def _default(option: click.Option) -> str:
    if option.required:
        return "required"
    if stated := _STATED_DEFAULT.search(option.help or ""):
        return stated[1]
    if isinstance(option.show_default, str):
        return option.show_default
    if option.envvar:
        return f"`${option.envvar}`"
    if option.is_flag or not isinstance(option.default, str | int | float):
        return ""
    return f"`{option.default}`" if isinstance(option.default, str) else f"{option.default:g}"
