import importlib
import sys

import pytest

from k3repro.core.imports import deferring, hiding


def test_a_deferred_module_is_imported_when_it_is_first_used(tmp_path, monkeypatch):
    (tmp_path / "slow_package").mkdir()
    (tmp_path / "slow_package" / "__init__.py").touch()
    (tmp_path / "slow_package" / "part.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("slow_package.part"):
        from slow_package import part
    assert "slow_package.part" not in sys.modules
    assert part.ANSWER == 42
    assert sys.modules.pop("slow_package.part") is not part
    del sys.modules["slow_package"]


def test_a_hidden_package_is_missing_only_in_the_block(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with hiding("colorsys"), pytest.raises(ImportError):
        importlib.import_module("colorsys")
    loaded = importlib.import_module("colorsys")
    with hiding("colorsys"):
        assert importlib.import_module("colorsys") is loaded
