"""The flow through real Podman, with images that are built here and run by digest."""

import json
import os
from contextlib import contextmanager

import psutil
import pytest

from k3repro.core.errors import InfrastructureError
from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes.container import MOST_TASKS
from k3repro.tasks.doctor.standalone import all_findings
from k3repro.tasks.provision.engine import provision_engine
from k3repro.tasks.run.order import read_order
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles import podman_image
from tests.doubles.fake_engine import write_site_packages
from tests.real_engines import ONE_THREAD
from tests.support import BIN, background, k3repro, sets, wait_until

UNAVAILABLE = podman_image.why_unavailable()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.ci,
    pytest.mark.skipif(bool(UNAVAILABLE), reason=str(UNAVAILABLE)),
]


@contextmanager
def image_of(site_packages, folder, monkeypatch):
    with podman_image.local_image(folder / "podman", site_packages) as image:
        for name, value in image.env.items():
            monkeypatch.setenv(name, value)
        yield image


def in_container(image):
    keys = f"runtime: container, container_tool: podman, image: '{image.name}'"
    return f"environment={{{keys}, interpreter: {image.interpreter}, jit_paths: [/jit]}}"


def containers(image):
    return image.podman("ps", "--all", "--quiet").split()


@pytest.fixture
def image(tmp_path, fake_wheels, monkeypatch):
    site_packages = write_site_packages(tmp_path / "site", fake_wheels)
    with image_of(site_packages, tmp_path, monkeypatch) as built:
        yield built


@pytest.mark.engine
def test_real_sglang_in_a_container(run_flow, user_cache, tmp_path, home, monkeypatch):
    venv = provision_engine(load_recipe("cpu-smoke").environment).runtime.folder
    with image_of(next(venv.glob("lib/*/site-packages")), tmp_path, monkeypatch) as image:
        small = "workloads.sweep={concurrency: [2], repeats: 1, output_tokens: 4}"
        record = run_flow(
            "cpu-smoke", in_container(image), small, ONE_THREAD, "checks.logits.under_load=false"
        )
        assert record.status == "valid", record.error
        assert containers(image) == []
    assert [check.outcome for check in record.checks] == ["passed"] * 2
    assert image.pinned in record.launches[0].command
    assert query(home, "SELECT runtime, image, pinned, sglang_version FROM runs").rows == [
        ("container", image.pinned, True, "0.5.23")
    ]
    assert json.loads((home / "locks.json").read_text())["images"] == {image.name: image.digest}


def test_a_killed_run_leaves_no_container(prefect_api, toy, image, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    log = toy.with_name("run.log")
    overrides = (in_container(image), "server.flags={pid-dir: null, fault: [deaf, stall]}")
    with background([BIN / "k3repro", "run", toy, *sets(*overrides)], log) as process:
        wait_until(lambda: "Sending one request" in log.read_text() or process.poll() is not None)
        assert len(containers(image)) == 1, log.read_text()
        (inspected,) = json.loads(image.podman("inspect", *containers(image)))
        process.kill()
        wait_until(lambda: not containers(image))

    writable = {mount["Destination"]: mount["RW"] for mount in inspected["Mounts"]}
    assert writable[str(toy.with_name("model"))] is False
    assert [rw for path, rw in writable.items() if "/plugins/" in path] == [False]
    assert "hf_0123456789" not in json.dumps(inspected)
    (jit,) = [mount["Name"] for mount in inspected["Mounts"] if mount["Destination"] == "/jit"]
    assert jit in image.podman("volume", "ls", "--quiet")


def test_the_engine_has_no_limit_on_tasks_and_one_that_is_set_is_seen(toy, image):
    def most_tasks(*options):
        overrides = [in_container(image), f"environment.container_options={list(options)}"]
        environment = load_recipe(str(toy), overrides).environment
        return provision_engine(environment).call("limits", "Reading")["most_tasks"]

    assert most_tasks() == MOST_TASKS
    assert most_tasks("--pids-limit=2048") == 2048


@pytest.mark.skipif(
    0 not in os.sched_getaffinity(0) or psutil.cpu_count(logical=False) < 2,
    reason="it needs CPU 0 and a second core",
)
def test_pinning_in_a_cpuset_stops_the_run_before_the_weights(run_flow, toy, image, home):
    # As the image's own variable is, this one is in the container and not in the recipe's `env`.
    options = "[--cpuset-cpus=0, --env=SGLANG_SET_CPU_AFFINITY=1]"
    overrides = [f"environment.container_options={options}", "server.flags.tp-size=2"]
    with pytest.raises(InfrastructureError, match="GPU 1 would get none"):
        run_flow(toy, in_container(image), *overrides)
    assert find_run(home, "latest").read().weights is None
    findings = all_findings(read_order(str(toy), [in_container(image), *overrides]).recipe)
    assert [found.topic for found in findings if found.outcome == "problem"] == ["CPU affinity"]


def test_prepare_then_doctor(toy, image):
    options = sets(in_container(image), "arms.tuned.flags.page-size=wide")

    def flags():
        done = k3repro("doctor", toy, "--json", *options)
        found = {f["topic"]: f["outcome"] for f in json.loads(done.stdout) if "flags" in f["topic"]}
        return done.returncode, found

    assert flags() == (0, {"flags": "skipped"})
    assert k3repro("prepare", toy, *options).returncode == 0
    assert flags() == (2, {"flags of arm tuned": "problem", "flags of arm baseline": "ok"})
    assert containers(image) == []
