"""How the orchestrator calls a function here: a JSON file in, and a JSON file out."""

import json
import sys
from collections.abc import Callable
from pathlib import Path


def run(function: Callable[..., object]) -> None:
    """Standard output is no channel for the answer: the engine's libraries print to it."""
    arguments, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(function(**json.loads(arguments.read_text()))))
