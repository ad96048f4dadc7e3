import pytest

from k3repro.core.errors import BadInput, DownloadError
from k3repro.runtimes import image_registry
from tests.doubles.fake_registry import DIGEST, Registry


@pytest.fixture
def server():
    server = Registry()
    yield server
    server.close()


@pytest.mark.parametrize(
    ("image", "repository", "url"),
    [
        ("ubuntu", "ubuntu", "https://registry-1.docker.io/v2/library/ubuntu/manifests/latest"),
        ("ubuntu:24.04", "ubuntu", "https://registry-1.docker.io/v2/library/ubuntu/manifests/24.04"),
        ("org/a-b:v1", "org/a-b", "https://registry-1.docker.io/v2/org/a-b/manifests/v1"),
        ("docker.io/org/a:v1", "docker.io/org/a", "https://registry-1.docker.io/v2/org/a/manifests/v1"),
        (f"r.example:5000/a/b:v1@{DIGEST}", "r.example:5000/a/b", f"https://r.example:5000/v2/a/b/manifests/{DIGEST}"),
        ("127.0.0.1.example/a", "127.0.0.1.example/a", "https://127.0.0.1.example/v2/a/manifests/latest"),
        ("localhost/a:b", "localhost/a", "http://localhost/v2/a/manifests/b"),
        ("127.0.0.1:5000/a", "127.0.0.1:5000/a", "http://127.0.0.1:5000/v2/a/manifests/latest"),
    ],
)  # fmt: skip
def test_how_a_reference_is_read(image, repository, url):
    assert (image_registry.repository(image), image_registry.parse(image).manifest_url) == (
        repository,
        url,
    )


@pytest.mark.parametrize("image", ["", "org/Upper", "a/../b", "a:", "a@sha256:12", "https://a/b"])
def test_what_is_no_reference(image):
    with pytest.raises(BadInput, match="is not an image"):
        image_registry.repository(image)


@pytest.mark.parametrize("auth", ["bearer", None])
@pytest.mark.parametrize("version", [":v1", f"@{DIGEST}", f":moved@{DIGEST}"])
def test_a_digest_is_found_without_a_pull(server, auth, version):
    server.auth = auth
    assert image_registry.resolve_digest(f"{server.host}/team/engine{version}") == DIGEST
    assert {path for method, path in server.requests if method == "GET"} <= {"/token"}


def test_a_registry_that_names_no_digest_has_its_manifest_hashed(server):
    server.names_digest = False
    assert image_registry.resolve_digest(f"{server.host}/team/engine:v1") == DIGEST


@pytest.mark.parametrize(
    ("name", "fault", "error", "message"),
    [
        ("engine:v2", {}, BadInput, r"has no image .*:v2; correct environment\.image"),
        (f"engine@sha256:{'0' * 64}", {}, BadInput, r"correct environment\.digest"),
        ("other:v1", {}, BadInput, "no public repository team/other"),
        ("engine:v1", {"auth": "basic"}, DownloadError, "needs a login"),
        ("engine:v1", {"status": 429}, DownloadError, "rate limit"),
        ("engine:v1", {"status": 503}, DownloadError, "HTTP 503"),
        ("engine:v1", {"content_type": "text/html", "names_digest": False}, DownloadError, "not answer with a manifest"),
    ],
)  # fmt: skip
def test_refusals(server, name, fault, error, message):
    vars(server).update(fault)
    with pytest.raises(error, match=message):
        image_registry.resolve_digest(f"{server.host}/team/{name}")


def test_a_silent_registry_is_given_up(server, monkeypatch):
    server.answers = False
    monkeypatch.setattr(image_registry, "ANSWER_S", 0.2)
    with pytest.raises(DownloadError, match="could not be asked"):
        image_registry.resolve_digest(f"{server.host}/team/engine:v1")
