"""A whole run that is given credentials, from the command line to its bundle."""

import json
import os

import httpx
import pytest

from k3repro.tasks.share.bundles import export_run, verify_bundle
from k3repro.warehouse.folder import find_run
from tests.doubles.credentials import MADE_UP, files_with
from tests.doubles.whole_runs import files_of
from tests.support import k3repro, sets

pytestmark = pytest.mark.slow


def test_they_reach_only_the_server(prefect_api, toy, home, tmp_path):
    overrides = sets(
        f"server.env.PGPASSWORD=a{MADE_UP}",
        "server.env.ODD=${ODD}",
        f"server.flags.log-line=https://example.org/x?sig=b{MADE_UP}",
    )
    done = k3repro("run", toy, *overrides, "--json", env=os.environ | {"ODD": f"c{MADE_UP}"})
    assert done.returncode == 0, done.stderr
    folder = find_run(home, "latest")
    launch = folder.read().launches[0]
    seen = json.loads(folder.server_info_path(launch).read_text())["environment"]
    assert (seen["PGPASSWORD"], seen["ODD"]) == ("[redacted]", "[redacted]")
    assert files_with(MADE_UP, home) == []

    export_run(folder, tmp_path / "out.zip")
    assert verify_bundle(tmp_path / "out.zip").problems == []
    in_prefect = [
        httpx.post(f"{os.environ['PREFECT_API_URL']}/{kind}/filter", trust_env=False).text
        for kind in ("flow_runs", "task_runs", "logs", "artifacts")
    ]
    assert "server.env.PGPASSWORD=[redacted]" in in_prefect[0]
    assert MADE_UP not in str(
        [done.stdout, done.stderr, in_prefect, files_of(tmp_path / "out.zip")]
    )
