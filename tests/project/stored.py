"""What earlier releases stored."""

import tarfile

from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


def unpack(name, home):
    """Gives the folder of its one run."""
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extractall(home, filter="data")
    (folder,) = (home / "runs").iterdir()
    return folder
