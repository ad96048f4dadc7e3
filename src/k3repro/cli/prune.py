"""The `prune` command."""

import shlex
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from k3repro.cli import options

if TYPE_CHECKING:
    from k3repro.analysis.table import Table
    from k3repro.tasks.prune.items import Item

_DAYS = 14


@click.command()
@click.option(
    "--remove",
    "asked",
    multiple=True,
    metavar="KIND|NAME",
    help="The unused engines, models or kernels; or one thing or run, by its whole name. "
    "May be repeated.",
)
@click.option(
    "--days",
    type=click.IntRange(0, 100_000),
    default=_DAYS,
    show_default=True,
    help="What was used or fetched within so many days is not unused.",
)
@click.option("--yes", is_flag=True, help="Remove without asking.")
@options.as_json
def prune(asked: tuple[str, ...], days: int, yes: bool, as_json: bool) -> int:
    """Show disk use, and remove what is not needed.

    Without --remove, it only shows. Nothing goes that a running command or a resumable run needs.
    Results, images and models above 100 GB go only by name.
    """
    from k3repro.tasks.prune.survey import survey

    if yes and not asked:
        raise click.UsageError("--yes needs --remove, which says what is to go")
    items = survey(days)
    if asked:
        return _remove(asked, items, yes, as_json)
    _show(items, days, as_json)
    return 0


def _show(items: list["Item"], days: int, as_json: bool) -> None:
    from k3repro.analysis.table import Table
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.paths import cache_dir, home_dir
    from k3repro.tasks.prune.folders import joint_extent
    from k3repro.tasks.prune.survey import disk_usage

    usage, places = disk_usage(), {"cache": cache_dir(), "home": home_dir()}
    unused = [item for item in items if item.state == "unused"]
    if as_json:
        held = {"usage": [vars(one) for one in usage], "items": [*map(_as_dict, items)]}
        print_json({**places, "unused_bytes": joint_extent(unused).size_bytes, **held})
        return
    lines = [f"Unused: {_total(unused)}." if unused else "Nothing is unused."]
    words = dict.fromkeys(item.kind if item.goes_with_its_kind else item.name for item in unused)
    if words:
        again = "k3repro prune" + ("" if days == _DAYS else f" --days {days}")
        lines += ["To remove them:", *(f"  {again} --remove {shlex.quote(w)}" for w in words)]
    print_text("\n".join(lines) + "\n")
    if items:
        print_table(_table("Engines, models and kernels", items))
    for place, path in places.items():
        own = [one for one in usage if one.place == place]
        title = f"The {place}, {path}, holds {_size(sum(one.size_bytes for one in own))}"
        if own:
            print_table(
                Table(title, ["name", "size"], [[u.name, _size(u.size_bytes)] for u in own])
            )
        else:
            print_text(f"The {place}, {path}, is empty.")


def _remove(asked: Sequence[str], items: list["Item"], yes: bool, as_json: bool) -> int:
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.errors import BadInput, InfrastructureError
    from k3repro.core.paths import home_dir
    from k3repro.core.progress import log, step
    from k3repro.tasks.prune.folders import joint_extent
    from k3repro.tasks.prune.removal import chosen, remove
    from k3repro.tasks.store.refresh import refresh_warehouse

    going, removed, failed, freed_bytes = chosen(asked, items), [], [], 0
    kept = [item for item in items if item.kind in asked and item not in going]
    if not as_json:
        for title, some in (("Staying", kept), ("To remove", going)):
            if some:
                print_table(_table(title, some))
    if going and not yes:
        if as_json or not (sys.stdin and sys.stdin.isatty()):
            raise BadInput(f"nothing was removed; add --yes to remove {_total(going)}")
        if not click.confirm(f"Remove {_total(going)} for good?"):
            going = []
    for item in going:
        try:
            with step(f"Removing {item.name}"):
                found = joint_extent([item])
                remove(item)
            removed.append(item)
            freed_bytes += found.size_bytes - found.shared_bytes
        except InfrastructureError as error:
            log.error("error: %s was not removed: %s", item.name, error)
            failed.append(_as_dict(item) | {"error": str(error)})
    if any(item.kind == "runs" for item in removed):
        refresh_warehouse(home_dir())
    if as_json:
        outcome = {"removed": [*map(_as_dict, removed)], "kept": [*map(_as_dict, kept)]}
        print_json({"freed_bytes": freed_bytes, **outcome, "failed": failed})
    else:
        at_least = "at least " if any(item.size_bytes is None for item in removed) else ""
        done = f"Removed {_count(removed)}, which freed {at_least}{_size(freed_bytes)}."
        print_text(done if removed else "Nothing was removed.")
    return InfrastructureError.exit_code if failed else 0


def _table(title: str, items: Sequence["Item"]) -> "Table":
    from k3repro.analysis.table import Table

    rows = [
        [item.kind, item.name, _size(item.size_bytes), (_used_at(item) or "-")[:10], _state(item)]
        for item in items
    ]
    return Table(title, ["kind", "name", "size", "last used", "state"], rows)


def _state(item: "Item") -> str:
    if item.kind == "runs":
        return "results, which cannot be fetched again"
    by_name = item.state == "unused" and not item.goes_with_its_kind
    return "unused; it goes only by name" if by_name else item.reason


def _as_dict(item: "Item") -> dict[str, object]:
    keys = ("kind", "name", "path", "tool", "size_bytes", "state", "reason")
    return {key: getattr(item, key) for key in keys} | {"last_used": _used_at(item)}


def _used_at(item: "Item") -> str | None:
    return datetime.fromtimestamp(int(item.used_s), UTC).isoformat() if item.used_s else None


def _count(items: Sequence["Item"]) -> str:
    return f"{len(items)} item{'s' * (len(items) != 1)}"


def _total(items: Sequence["Item"]) -> str:
    from k3repro.tasks.prune.folders import joint_extent

    found = joint_extent(items)
    at_least = "at least " if any(item.size_bytes is None for item in items) else ""
    shared = f" ({_size(found.shared_bytes)} of it shared with other folders, such as uv's cache)"
    total = f"{_count(items)} of {at_least}{_size(found.size_bytes)}"
    return total + shared if found.shared_bytes else total


def _size(size_bytes: int | None) -> str:
    from k3repro.core.progress import format_size

    if size_bytes is None:
        return "unknown"
    return format_size(size_bytes) if size_bytes >= 1e6 else f"{size_bytes / 1e3:.0f} kB"


COMMANDS = (prune,)
