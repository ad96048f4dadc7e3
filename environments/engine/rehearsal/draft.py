"""Job: write the draft's files. It matches the model that has the same seed."""

from functools import partial
from pathlib import Path

from .. import job
from ..k3_mini.generate import attempt, write_documents, write_tensors
from ..k3_mini.layout import Config
from . import layout


def generate(folder: str, config: Config, seed: int) -> None:
    write_documents(folder, {"config.json": {"dtype": "float32", **config}})
    write_tensors(Path(folder, "model.safetensors"), layout.draft(config), seed)


if __name__ == "__main__":
    job.run(partial(attempt, generate))
