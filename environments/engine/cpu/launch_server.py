"""`sglang.launch_server`, with CPU support loaded first.

SGLang spawns its workers, and a spawned process imports its parent's main module again. That is
how `prepare` comes to run in each of them before SGLang does.
"""

import runpy

from . import prepare

prepare()

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
