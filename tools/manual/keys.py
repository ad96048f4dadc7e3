"""Each key of the files that users write, from the pydantic models that validate them.

A key's meaning is the docstring under its field. It is read here with `ast`, so that it costs the
product nothing. If it ends in `Default: ...`, that takes the place of the field's own default: the
loader fills in some keys, and None often stands for a value that is worked out later.
"""

import ast
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from k3repro.core.claims import Publication
from k3repro.core.matrix import MatrixEntry, MatrixFile
from k3repro.core.prices import PriceList
from k3repro.core.reference import Reference
from k3repro.core.spec_base import Name, Sha256
from k3repro.core.specs import Recipe
from tools.manual.markdown import Block, link, span, table

FILES = (Recipe, MatrixFile, MatrixEntry, Publication, PriceList, Reference)

_Schema = Mapping[str, Any]
_TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean"}
_FORMATS = {"date": "date", "date-time": "time"}
_PATTERNS = {
    TypeAdapter(Name).json_schema()["pattern"]: "name",
    TypeAdapter(Sha256).json_schema()["pattern"]: "SHA-256",
}


def blocks(files: Iterable[type[BaseModel]], headings: Mapping[str, str]) -> dict[str, Block]:
    """A table for each model and each that it holds. `headings` are those above the blocks."""
    models = dict.fromkeys(model for file in files for model in _models_in(file))
    names = {model.__name__: f"keys {model.__name__}" for model in models}
    types = _Types({model: link(headings.get(name, model)) for model, name in names.items()})
    return {names[model.__name__]: _block(model, types) for model in models}


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    inner = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        inner = tuple(field.annotation for field in annotation.model_fields.values())
    for one in inner:
        yield from _models_in(one)


@dataclass(frozen=True)
class _Types:
    links: Mapping[str, str]
    """To each model's table."""

    def in_words(self, schema: _Schema) -> str:
        if "$ref" in schema:
            return self.links.get(schema["$ref"].rpartition("/")[2], "")
        if "anyOf" in schema:
            return " or ".join(filter(None, map(self.in_words, schema["anyOf"])))
        if "enum" in schema or "const" in schema:
            return _either(schema.get("enum") or [schema["const"]])
        if schema.get("type") == "array":
            return f"list of {self.in_words(schema['items'])}"
        if schema.get("type") == "object":
            return self._mapping(schema)
        special = _PATTERNS.get(schema.get("pattern")) or _FORMATS.get(schema.get("format", ""))
        return special or _TYPES.get(schema.get("type", ""), "")

    def _mapping(self, schema: _Schema) -> str:
        if patterns := schema.get("patternProperties"):
            ((pattern, values),) = patterns.items()
            keys = self.in_words({"type": "string", "pattern": pattern})
        else:
            values = schema["additionalProperties"]
            keys = self.in_words({"type": "string", **schema.get("propertyNames", {})})
        # Values of many types, such as flags, are better told in the key's meaning.
        held = "" if "anyOf" in values else self.in_words(values)
        return f"mapping from {keys} to {held}" if held else "mapping"


def _either(values: Iterable[object]) -> str:
    *others, last = (f"`{value}`" for value in values)
    return f"{', '.join(others)} or {last}" if others else last


def _block(model: type[BaseModel], types: _Types) -> Block:
    schemas, rows, problems = model.model_json_schema()["properties"], [], []
    # `sources` is inherited, and would otherwise open every table.
    for key in sorted(model.model_fields, key=lambda key: key == "sources"):
        meaning, _, stated = _meaning(model, key).partition("Default: ")
        default = stated.removesuffix(".") or _default(model.model_fields[key])
        schema = schemas[key]
        rows.append((f"`{key}`", types.in_words(schema), default, _limits(schema), meaning))
        if not meaning:
            problems.append(f"{model.__name__}.{key} has no meaning; put a docstring under it")
    return Block(table(("Key", "Type", "Default", "Limits", "Meaning"), rows), problems)


def _meaning(model: type[BaseModel], key: str) -> str:
    owner = next(one for one in model.__mro__ if key in inspect.get_annotations(one))
    return " ".join(_docstrings(owner).get(key, "").split())


@functools.cache
def _docstrings(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(ast.Constant(str(text))):
                found[key] = text
    return found


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    match field.default:
        case bool(value):
            return f"`{str(value).lower()}`"
        case int(value) | float(value):
            return f"{value:g}"
        case str(value) if value:
            return f"`{value}`"
        case list(values) if values:
            return f"`[{', '.join(map(str, values))}]`"
    return ""


def _limits(schema: _Schema) -> str:
    if "anyOf" in schema:
        return "; ".join(filter(None, map(_limits, schema["anyOf"])))
    parts = [
        span(
            schema.get("minimum", schema.get("exclusiveMinimum")),
            schema.get("maximum", schema.get("exclusiveMaximum")),
            "exclusiveMinimum" in schema,
            "exclusiveMaximum" in schema,
        )
    ]
    for suffix, unit in (("Length", "characters"), ("Items", "items"), ("Properties", "entries")):
        least, most = schema.get(f"min{suffix}"), schema.get(f"max{suffix}")
        if least or most:
            parts.append(
                "not empty" if (least, most) == (1, None) else f"{span(least, most)} {unit}"
            )
    if each := _limits(inner) if (inner := _element(schema)) else "":
        parts.append(f"each {each}")
    return ", ".join(filter(None, parts))


def _element(schema: _Schema) -> _Schema | None:
    inner = schema.get("items", schema.get("additionalProperties"))
    return inner if isinstance(inner, dict) else None
