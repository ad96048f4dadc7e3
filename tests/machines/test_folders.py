import subprocess
import sys

import pytest

from k3repro.machines.folders import temporary_folder

KILLED = """
import os, pathlib, sys
from k3repro.tasks.process.folders import temporary_folder
with temporary_folder("samples", pathlib.Path(sys.argv[1])) as folder:
    (folder / "frames").touch()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_only_a_killed_owners_folder_is_swept(tmp_path):
    elsewhere = tmp_path / "k3repro-samples-another-machine@1"
    elsewhere.mkdir()
    with temporary_folder("samples", tmp_path) as live:
        subprocess.run([sys.executable, "-c", KILLED, tmp_path])
        assert len(list(tmp_path.glob("*/frames"))) == 1
        with temporary_folder("samples", tmp_path) as new:
            assert set(tmp_path.iterdir()) == {elsewhere, live, new}
    assert list(tmp_path.iterdir()) == [elsewhere]
