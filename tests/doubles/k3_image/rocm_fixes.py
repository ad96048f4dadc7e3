"""In place of the two fixes' packages, which need torch and AITER. The plugin is the real one.

A scheduler and the server's HTTP process are apart, so they tell each other by files whether a fix
is applied and whether a request has reached it.
"""

import sys
import threading
import time
from types import ModuleType

from confinement import CONTAINER, FOLDER


def is_applied(name):
    return (FOLDER / f"{name}.applied").exists()


def reach(name):
    (FOLDER / f"{name}.reached").touch()


def _fix_class(fix_name):
    from k3repro_engine.fixes.base import Fix, Probe, Refusal

    class Needed(Fix):
        name = fix_name

        def probe(self, target):
            if "/dev/kfd" not in CONTAINER["devices"]:
                raise Refusal("No HIP GPUs are available")
            return Probe("needed", "this image lacks it")

        def apply(self):
            (FOLDER / f"{self.name}.applied").touch()
            threading.Thread(target=self._run_when_reached, daemon=True).start()

        def self_test(self, target):
            pass

        def _run_when_reached(self):
            while not (FOLDER / f"{self.name}.reached").exists():
                time.sleep(0.1)
            self.calls += 1

    return Needed


def _package(fix_name, class_name):
    def attribute(name):
        if name != class_name:
            raise AttributeError(name)
        return _fix_class(fix_name)

    package = ModuleType(f"k3repro_engine.fixes.{fix_name.replace('-', '_')}")
    package.__getattr__ = attribute  # The plugin is not on the path yet.
    sys.modules[package.__name__] = package


_package("top-k-renorm", "TopKRenorm")
_package("mla-head-pad", "MlaHeadPad")
