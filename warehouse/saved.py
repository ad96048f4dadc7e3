"""The saved queries. Each is also a view in the file, and a macro if it has parameters."""

import re
from collections.abc import Iterator
from pathlib import Path

_PARAMETER = re.compile(r"\$(\w+)")


def saved_queries() -> dict[str, str]:
    """SQL by name. The first line of each is a comment that describes it."""
    paths = sorted(Path(__file__).with_name("queries").glob("*.sql"))
    return {path.stem: path.read_text() for path in paths}


def parameters(sql: str) -> list[str]:
    """Each is null unless it is given."""
    return sorted(set(_PARAMETER.findall(sql)))


def definitions() -> Iterator[str]:
    """A query with parameters must have no WITH: DuckDB 1.4 loses it from a stored macro."""
    for name, sql in saved_queries().items():
        # `runs` is a view already, and stays what it is.
        yield f"CREATE VIEW IF NOT EXISTS {name} AS\n{_PARAMETER.sub('NULL', sql)}"
        if names := parameters(sql):
            signature = ", ".join(f"{parameter} := NULL" for parameter in names)
            body = _PARAMETER.sub(r"\1", sql)
            yield f"CREATE MACRO {name}({signature}) AS TABLE\n{body}"
