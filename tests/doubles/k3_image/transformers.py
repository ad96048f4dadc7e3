"""Loading a tokenizer that is remote code, with the fault of transformers 5.12.1."""

import importlib
import json
import re
import sys
from pathlib import Path
from types import ModuleType


class AutoTokenizer:
    @staticmethod
    def from_pretrained(folder, trust_remote_code=False):
        if not trust_remote_code:
            raise ValueError("Please pass the argument `trust_remote_code=True`")
        config = json.loads(Path(folder, "tokenizer_config.json").read_text())
        module, name = config["auto_map"]["AutoTokenizer"][0].split(".")
        # It looks for what the file imports beside the link's target, which in a cache is blobs/.
        source = Path(folder, f"{module}.py").resolve()
        for imported in re.findall(r"^from \.(\w+) import", source.read_text(), re.MULTILINE):
            source.with_name(f"{imported}.py").read_text()
        package = sys.modules["transformers_modules"] = ModuleType("transformers_modules")
        package.__path__ = [str(folder)]
        return getattr(importlib.import_module(f"{package.__name__}.{module}"), name)(folder)
