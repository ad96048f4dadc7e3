"""A launch's `docker` command, as `plan` prints it and as the tool received it."""

import difflib
import os
import re
import subprocess

from tests.doubles.fake_docker import split_run

MODULE = "sglang.launch_server"
_OWN_TO_A_LAUNCH = ("--served-model-name", "--port", "--nccl-port")


def value_of(flag, arguments):
    return arguments[arguments.index(flag) + 1] if flag in arguments else None


def differences(printed, received):
    """The words that only one of them has, apart from ports, names and the scratch folder."""
    (reports,) = (word for word in received if word.startswith("--env=K3REPRO_REPORT_DIR="))
    variables = {
        "K3REPRO_SCRATCH": reports.split("=", 2)[2].rpartition("/")[0],
        "RANK0_IP": "127.0.0.1",
        "NODE_IP": "127.0.0.1",
        "INTERFACE": "lo",
    }
    # A real shell reads it, as the user's would.
    script = f"docker() {{ printf '%s\\0' \"$@\"; }}\n{printed}"
    done = subprocess.run(
        ["/bin/sh", "-ec", script],
        env=variables | {"PATH": os.devnull},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    compared = difflib.ndiff(_masked(done.stdout.split("\0")[:-1]), _masked(received))
    return [line for line in compared if line[0] in "+-"]


def _masked(arguments):
    def mask(previous, word):
        if previous == "--dist-init-addr":
            return word.rpartition(":")[0]
        return "" if previous in _OWN_TO_A_LAUNCH or word.startswith("--name=") else word

    return list(map(mask, ["", *arguments], arguments))


def beyond_recipe(received, settings):
    """The flags and variables in which it differs from an arm's settings."""
    options, _, command = split_run(received[1:])
    given = dict(variable.split("=", 1) for variable in options["--env"] if "=" in variable)
    given |= dict.fromkeys(re.findall(r"\b([A-Z]\w*)=", value_of("-c", command)))
    for word in command[command.index(MODULE) + 1 :]:
        if word.startswith("--"):
            flag, _, given[flag] = word.partition("=")
        else:
            given[flag] += word
    flags = {
        f"--{name}": "" if value is True else str(value) for name, value in settings.flags.items()
    }
    own = flags | settings.env
    return {name for name, _ in own.items() ^ given.items()}
