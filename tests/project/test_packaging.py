"""The package as users install it, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, command

pytestmark = pytest.mark.slow

FOLDERS = ("flows", "tasks", "environments", "expectations", "warehouse")
NETWORK_ENV = dict(os.environ)


def uv(*arguments, **options):
    return command("uv", *arguments, env=NETWORK_ENV, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=junk, dirs_exist_ok=True)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    built = uv("build", "--out-dir", out, repository)  # By way of the source distribution.
    assert built.returncode == 0, built.stderr
    return next(out.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(repository, wheel):
    package = repository / "src" / "k3repro"
    folders = [package, *(package / name for name in FOLDERS)]  # `rglob` follows no link.
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    wanted = {f"k3repro/{path.relative_to(package)}" for path in files}
    assert "k3repro/engines/sglang/fallbacks.yaml" in wanted
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.ci
def test_an_installed_package_runs(repository, wheel, source, toy, tmp_path):
    venv, pins = tmp_path / "venv", tmp_path / "pins.txt"
    target = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    for arguments in (
        ["export", "--frozen", "--no-emit-project", "--no-hashes", "--project", ROOT, "-o", pins],
        ["venv", "--python", sys.executable, venv],
        ["pip", "install", "--python", venv, "--constraint", pins, target],
    ):
        done = uv(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = command(venv / "bin" / "k3repro", "run", toy, "--json", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["status"] == "valid"


def test_a_clone_without_symlinks_cannot_be_built(repository, tmp_path):
    clone = ["git", "clone", "-c", "core.symlinks=false", repository, tmp_path / "hollow"]
    subprocess.run(clone, check=True, capture_output=True)
    built = uv("build", "--wheel", tmp_path / "hollow")
    assert built.returncode != 0
    assert f"lacks {', '.join(FOLDERS)}" in built.stderr
