"""Each column of the views and saved queries: its type from DuckDB, the rest from columns.yaml."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from ruamel.yaml import YAML

from k3repro.warehouse import database
from k3repro.warehouse.saved import parameters, saved_queries
from tools.manual.markdown import Block, link, paragraphs, table

_FILE = Path(database.__file__).with_name("columns.yaml")
_WITH_UNIT = re.compile(r"(\w+)(?: \((.+)\))?")

_Types = dict[str, str]
"""By column, in order."""
_Descriptions = Mapping[str, Any]


@dataclass(frozen=True)
class Schema:
    views: dict[str, _Types]
    queries: dict[str, _Types]


def descriptions() -> dict[str, Any]:
    found: dict[str, Any] = YAML(typ="safe").load(_FILE)
    return found


def schema() -> Schema:
    """Of a real warehouse that holds no run."""
    own_views = re.findall(r"CREATE VIEW (\w+)", _FILE.with_name("views.sql").read_text())
    with tempfile.TemporaryDirectory() as home:
        database.update(Path(home))
        with duckdb.connect(database.warehouse_path(Path(home)), read_only=True) as db:

            def types(sql: str) -> _Types:
                found = db.execute(sql, dict.fromkeys(parameters(sql))).description
                return {name: str(kind) for name, kind, *_ in found}

            return Schema(
                views={name: types(f"FROM {name}") for name in own_views},
                queries={name: types(sql) for name, sql in saved_queries().items()},
            )


def blocks(real: Schema, said: _Descriptions) -> dict[str, Block]:
    return {
        "views": Block(_views(real, said), list(_problems(real, said))),
        "saved queries": Block(_queries(real, said)),
    }


def _views(real: Schema, said: _Descriptions) -> str:
    views = {name: view for name, view in said["views"].items() if name in real.views}
    index = ((link(f"`{name}`"), view["row"]) for name, view in views.items())
    parts = [table(("View", "One row for each"), index)]
    for name, view in views.items():
        parts += (f"### `{name}`", paragraphs(f"One row for each {view['row']}."))
        parts.append(_columns(real.views[name], _meanings(view, said)))
    return "\n\n".join(parts)


def _queries(real: Schema, said: _Descriptions) -> str:
    index = []
    parts: list[str] = []
    for name, sql in saved_queries().items():
        shows, takes = sql.splitlines()[0].removeprefix("-- "), parameters(sql)
        entry = said["queries"].get(name, {})
        index.append((f"[`{name}`](#query-{name})", shows, ", ".join(f"`{p}`" for p in takes)))
        parts += (f"### Query `{name}`", paragraphs(f"{shows} {entry.get('note', '')}"))
        parts.append(_columns(real.queries[name], _meanings(entry, said)))
    taken = ((f"`{name}`", meaning) for name, meaning in said["parameters"].items())
    tables = (
        table(("Saved query", "Shows", "Parameters"), index),
        table(("Parameter", "Meaning"), taken),
    )
    return "\n\n".join([*tables, *parts])


def _columns(types: _Types, meanings: Mapping[str, tuple[str, str]]) -> str:
    rows = ((f"`{name}`", kind, *meanings.get(name, ("", ""))) for name, kind in types.items())
    return table(("Column", "Type", "Unit", "Meaning"), rows)


def _meanings(entry: _Descriptions, said: _Descriptions) -> dict[str, tuple[str, str]]:
    """Each column's unit and meaning: the entry's own, else its `like` view's, else the shared."""
    like = said["views"].get(entry.get("like"), {})
    return _parsed(said["shared"]) | _own(like) | _own(entry)


def _own(entry: _Descriptions) -> dict[str, tuple[str, str]]:
    return _parsed(entry.get("columns", {}))


def _parsed(columns: Mapping[str, str | None]) -> dict[str, tuple[str, str]]:
    named = ((_WITH_UNIT.fullmatch(key), key, text or "") for key, text in columns.items())
    return {m[1] if m else key: ((m and m[2]) or "", text) for m, key, text in named}


def _problems(real: Schema, said: _Descriptions) -> Iterator[str]:
    where, everywhere = f"warehouse/{_FILE.name}", set[str]()
    for group, tables in (("views", real.views), ("queries", real.queries)):
        for name in sorted(said[group].keys() - tables.keys()):
            yield f"{where}: {group}.{name} does not exist; remove it"
        for name, types in tables.items():
            if (entry := said[group].get(name)) is None:
                yield f"{where}: {group}.{name} is not described; add it"
                continue
            meanings = _meanings(entry, said)
            everywhere |= types.keys()
            for column in (one for one in types if not meanings.get(one, ("", ""))[1]):
                yield f"{where}: {group}.{name}.{column} is not described; add it"
            for column in sorted(_own(entry).keys() - types.keys()):
                yield f"{where}: {group}.{name}.{column} does not exist; remove it"
    for column in sorted(_parsed(said["shared"]).keys() - everywhere):
        yield f"{where}: shared.{column} does not exist; remove it"
    taken = {name for sql in saved_queries().values() for name in parameters(sql)}
    for name in sorted(taken ^ said["parameters"].keys()):
        remedy = "is not described; add it" if name in taken else "does not exist; remove it"
        yield f"{where}: parameters.{name} {remedy}"
