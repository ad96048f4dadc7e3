"""The flow on the `host` runtime and on a server that the user started."""

import json
import ssl
import subprocess
import sys

import pytest

from k3repro.analysis.summary import summarise
from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.tls import tls_context
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles.fake_engine import write_site_packages
from tests.support import alive, engine_pids

pytestmark = pytest.mark.slow

KEY = "sk-0123456789"
NO_LOCAL_FLAGS = ("server.flags.pid-dir=null", "server.flags.hold-file=null")


def stored_bytes(home):
    return b"".join(path.read_bytes() for path in (home / "runs").rglob("*") if path.is_file())


@pytest.fixture
def on_host(tmp_path, fake_wheels, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write_site_packages(tmp_path / "site", fake_wheels)))
    return f"environment={{runtime: host, interpreter: {sys.executable}}}"


def test_a_host_run_says_that_it_is_unpinned(run_flow, toy, on_host, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    monkeypatch.setenv("SGLANG_USE_AITER", "1")
    record = run_flow(toy, on_host)
    assert record.status == "valid"
    assert query(home, "SELECT runtime, pinned, sglang_version FROM runs").rows == [
        ("host", False, "0.0.1")
    ]
    assert [g.outcome for g in record.gates if g.name == "pinned-versions"] == ["skipped"]
    assert any("UNPINNED" in note for note in summarise(record, home).notes)
    assert record.identity.parts["variables"]["SGLANG_USE_AITER"] == "1"
    info = json.loads(find_run(home, "latest").server_info_path(record.launches[0]).read_text())
    assert "HF_TOKEN" not in info["environment"]
    assert alive(engine_pids(toy.parent)) == []


def test_simulated_acceptance_in_the_host_s_shell_is_refused(run_flow, toy, on_host, monkeypatch):
    monkeypatch.setenv("SGLANG_SIMULATE_ACC_LEN", "7")
    with pytest.raises(InfrastructureError, match="SGLANG_SIMULATE_ACC_LEN"):
        run_flow(toy, on_host)


def test_simulation_that_only_the_server_sees_is_refused(run_flow, toy, on_host, tmp_path):
    launcher = tmp_path / "site" / "sglang" / "launch_server.py"
    planted = 'def main():\n    os.environ["SGLANG_SIMULATE_UNIFORM_EXPERTS"] = "1"'
    launcher.write_text(launcher.read_text().replace("def main():", planted))
    record = run_flow(toy, on_host)
    assert "runs with SGLANG_SIMULATE_UNIFORM_EXPERTS" in record.error
    assert record.cells == ()


def test_an_endpoint_is_measured_as_the_arm_that_it_runs(run_flow, toy, fake_server, home):
    server = fake_server("--speculative-algorithm", "DSPARK", "--page-size", 64)
    server.RequestHandlerClass = type("Untouched", (server.RequestHandlerClass,), {"sample": None})
    (toy.with_name("model") / "model.safetensors").unlink()
    record = run_flow(
        toy,
        *NO_LOCAL_FLAGS,
        "arms.tuned.flags={speculative-algorithm: DSPARK, page-size: 1}",
        f"server.endpoint={server.url}/v1",
    )
    assert record.status == "valid"
    assert [(cell.key.arm, cell.trusted) for cell in record.cells] == [("tuned", True)]
    assert "page-size 1 where the server has 64" in record.engine.unverified[-1]
    assert query(home, "SELECT runtime, pinned, gpu_count, weights_sha256 FROM runs").rows == [
        ("endpoint", False, None, None)
    ]
    assert not toy.with_name("pids").exists()


def test_an_endpoint_that_runs_no_arm_is_refused(run_flow, toy, fake_server):
    with pytest.raises(BadInput, match="baseline has tp-size 1 where the server has 8"):
        run_flow(toy, f"server.endpoint={fake_server('--tp-size', 8).url}")


def test_an_endpoint_with_https_and_a_key(run_flow, toy, fake_server, home, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    openssl = ["openssl", *request.split(), "-keyout", pem, "-out", tmp_path / "certificate.pem"]
    subprocess.run(openssl, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", pem)
    server = fake_server("--required-bearer", KEY, tls=context)
    endpoint = f"server.endpoint={server.url.replace('http:', 'https:')}"

    tls_context.cache_clear()
    with pytest.raises(InfrastructureError, match="CERTIFICATE_VERIFY_FAILED"):
        run_flow(toy, endpoint)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    tls_context.cache_clear()
    with pytest.raises(InfrastructureError, match="set K3REPRO_API_KEY"):
        run_flow(toy, endpoint)
    monkeypatch.setenv("K3REPRO_API_KEY", KEY)
    assert run_flow(toy, endpoint).status == "valid"
    assert KEY.encode() not in stored_bytes(home)
    tls_context.cache_clear()
