"""The manual covers what exists, and its links lead somewhere."""

import copy
import re
from collections import Counter
from urllib.parse import unquote

import click
import pytest
from pydantic import Field

from k3repro.cli.main import cli
from k3repro.core.spec_base import Name, Spec
from k3repro.environments.loading.loader import load_recipe
from k3repro.expectations.runner import SUITES
from k3repro.warehouse import database
from k3repro.warehouse.query import query
from tests.project.examples import PAGES
from tests.support import ROOT
from tools.manual import columns, commands, keys
from tools.manual.markdown import Block, anchor
from tools.manual.pages import filled, generate, reference_pages


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


@pytest.fixture(scope="module")
def generated():
    return generate(reference_pages())


@pytest.fixture(scope="module")
def schema():
    return columns.schema()


def test_the_pages_are_what_the_generator_writes(generated):
    written, _ = generated
    stale = [path.name for path, text in reference_pages().items() if text != written[path]]
    assert stale == [], "run `make docs`"


def test_every_option_key_and_column_is_described_and_has_its_place(generated):
    _, problems = generated
    assert problems == []


def test_the_commands_stand_in_the_order_of_help():
    placed = re.findall(r"<!-- generated: (.+) -->", page("reference/commands"))
    assert placed == list(commands.blocks(cli))


def test_an_option_with_no_help_is_an_error():
    @click.command()
    @click.option("--told", type=click.IntRange(1, 9), default=3, help="A | B.")
    @click.option("--untold")
    def planted():
        """Do nothing."""

    block = commands.block("planted", planted)
    assert r"| `--told N` | 3 | A \| B. Range: 1 to 9. |" in block.text
    assert block.problems == ["`k3repro planted --untold` has no help; add it"]


class Inner(Spec):
    untold: int = 0


class Planted(Spec):
    share: float = Field(0.5, gt=0, le=1)
    """A share."""
    port: int | None = None
    """The port. Default: a free one."""
    parts: dict[Name, Inner] = Field(min_length=1)
    """The parts."""


def test_a_key_with_no_docstring_is_an_error():
    outer, inner = keys.blocks([Planted], {"keys Inner": "A part"}).values()
    assert outer.text.splitlines()[2:] == [
        "| `share` | number | 0.5 | above 0, up to 1 | A share. |",
        "| `port` | integer | a free one | | The port. |",
        "| `parts` | mapping from name to [A part](#a-part) | required | not empty | The parts. |",
    ]
    assert not outer.problems
    assert inner.problems == ["Inner.untold has no meaning; put a docstring under it"]


@pytest.mark.parametrize(
    ("plant", "problem"),
    [
        (lambda real, said: real.views["runs"].update(new="DATE"), "views.runs.new is not described"),
        (lambda real, said: real.views.update(new={}), "views.new is not described"),
        (lambda real, said: real.queries["frontier"].update(new="DATE"), "queries.frontier.new is not described"),
        (lambda real, said: said["views"]["gates"]["columns"].update(name=None), "views.gates.name is not described"),
        (lambda real, said: said["parameters"].pop("run"), "parameters.run is not described"),
        (lambda real, said: said["views"]["runs"]["columns"].update({"gone (s)": "It went."}), "views.runs.gone does not exist"),
        (lambda real, said: said["shared"].update(gone="It went."), "shared.gone does not exist"),
        (lambda real, said: said["queries"].update(gone={}), "queries.gone does not exist"),
    ],
)  # fmt: skip
def test_a_column_with_no_description_is_an_error_and_so_is_the_reverse(schema, plant, problem):
    real, said = copy.deepcopy(schema), columns.descriptions()
    plant(real, said)
    (found,) = (one for block in columns.blocks(real, said).values() for one in block.problems)
    assert problem in found


def test_the_generator_sees_every_view(schema, home):
    database.update(home)
    views = {name for (name,) in query(home, "SHOW TABLES").rows}
    assert views == schema.views.keys() | schema.queries.keys()


def test_only_marked_blocks_are_rewritten_and_each_needs_one_place():
    text = "<!-- generated: open -->\nprose\n<!-- generated: a -->\nold\n<!-- end -->\nmore\n"
    unknown = "<!-- generated: b -->\n<!-- end -->\n"
    written, problems = filled({"p": text + unknown}, {"a": Block("new"), "open": Block("x")})
    assert written == {"p": text.replace("\nold\n", "\n\nnew\n\n") + unknown}
    assert len(problems) == 2 and '"b"' in problems[0] and "generated: open" in problems[1]


def test_the_example_recipe_loads(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", page("reference/recipes"), re.S)[1]
    (tmp_path / "mine.yaml").write_text(example)
    assert load_recipe(str(tmp_path / "mine.yaml")).arm_order == ["small-chunks", "baseline"]


def test_every_gate_is_named():
    text = page("method/metrics")
    assert [path.stem for path in SUITES.iterdir() if f"`{path.stem}`" not in text] == []


def prose(path):
    return re.sub(r"^ *```.*?^ *```$", "", path.read_text(), flags=re.S | re.M)


def anchors(path):
    """GitHub numbers a heading's later namesakes."""
    counts = Counter(map(anchor, re.findall(r"^#+ (.+)$", prose(path), re.M)))
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def broken_links(path):
    def leads_somewhere(link):
        name, _, fragment = unquote(link).partition("#")
        target = path.parent / name if name else path
        has_headings = fragment and target.suffix == ".md"
        return target.exists() and (not has_headings or fragment in anchors(target))

    links = re.findall(r"\]\((?![a-z]+:)([^)\s]+)", prose(path))
    return [link for link in links if not leads_somewhere(link)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    assert broken_links(path) == []


def test_a_broken_link_is_noticed(tmp_path):
    (tmp_path / "b.md").write_text(
        "## Prefect's `run_id`\n## Twice\n## Twice\n```sh\n# Comment\n```\n"
    )
    good = ["b.md", "b.md#prefects-run_id", "b.md#twice-1", "#here", "https://example.org/#x"]
    bad = ["c.md", "b.md#comment", "b.md#twice-2", "b.md#here", "#twice"]
    (tmp_path / "a.md").write_text("# Here\n" + "\n".join(f"[x]({link})" for link in good + bad))
    assert broken_links(tmp_path / "a.md") == bad
