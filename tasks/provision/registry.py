"""Asking a container registry, through the OCI distribution API, which digest a tag names."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass

import httpx

from k3repro.core.errors import BadInput, DownloadError
from k3repro.core.secrets import redact_text
from k3repro.tasks.provision.threads import within

ANSWER_S = 5.0

# Without the index types, a registry answers with one platform's digest, or with none.
_MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DOCKER_HUB = "registry-1.docker.io"
_DIGEST = r"sha256:[0-9a-f]{64}"
_WORD = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    # The first part is a host only if it has a dot or a port, or is localhost.
    r"(?P<repository>(?:(?P<host>[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|localhost)/)?"
    rf"(?P<name>{_WORD}(?:/{_WORD})*))(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{_DIGEST}))?",
    re.ASCII,
)
_BY_HAND = "pull the image and give its digest with --set environment.digest=sha256:..."


@dataclass(frozen=True)
class Reference:
    repository: str
    """As it was written."""
    host: str
    name: str
    version: str
    """A digest or a tag."""

    @property
    def manifest_url(self) -> str:
        scheme = "http" if _is_loopback(self.host.partition(":")[0]) else "https"
        return f"{scheme}://{self.host}/v2/{self.name}/manifests/{self.version}"


def parse(image: str) -> Reference:
    if not (match := _REFERENCE.fullmatch(image)):
        raise BadInput(
            f'"{image}" is not an image; write [HOST/]NAME[:TAG][@sha256:...], NAME in lower case'
        )
    host, name = match["host"], match["name"]
    if host in (None, "docker.io", "index.docker.io", _DOCKER_HUB):
        host, name = _DOCKER_HUB, name if "/" in name else f"library/{name}"
    return Reference(match["repository"], host, name, match["digest"] or match["tag"] or "latest")


def repository(image: str) -> str:
    """The reference without its tag or digest."""
    return parse(image).repository


def resolve_digest(image: str) -> str:
    """What `image` names now. If it has a digest, that one must exist."""
    reference = parse(image)
    try:
        return within(ANSWER_S, lambda: _ask(image, reference))
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise DownloadError(
            f"{reference.host} could not be asked about {image}: "
            f"{redact_text(str(error)) or type(error).__name__}\nCheck the network, or {_BY_HAND}"
        ) from None


def _ask(image: str, reference: Reference) -> str:
    url = reference.manifest_url
    headers = {"Accept": ", ".join(_MEDIA_TYPES)}
    # A proxy's loopback is not this machine's.
    remote = url.startswith("https:")
    with httpx.Client(timeout=ANSWER_S, follow_redirects=True, trust_env=remote) as client:
        # Docker Hub counts a GET of a manifest against its pull limit, but not a HEAD.
        response = client.head(url, headers=headers)
        if response.status_code == 401 and (token := _token(client, response, reference)):
            headers["Authorization"] = f"Bearer {token}"
            response = client.head(url, headers=headers)
        digest: str = response.headers.get("Docker-Content-Digest", "")
        if response.status_code == 405 or (
            response.is_success and not re.fullmatch(_DIGEST, digest)
        ):
            response = client.get(url, headers=headers)
            digest = f"sha256:{hashlib.sha256(response.content).hexdigest()}"
    _require_success(response, image, reference)
    if response.headers.get("Content-Type", "").partition(";")[0] not in _MEDIA_TYPES:
        raise DownloadError(
            f"{reference.host} did not answer with a manifest for {image}; "
            f"check that it is a registry, or {_BY_HAND}"
        )
    if re.fullmatch(_DIGEST, reference.version) and digest != reference.version:
        raise DownloadError(f"{reference.host} answers for {image} with another image, {digest}")
    return digest


def _token(client: httpx.Client, refusal: httpx.Response, reference: Reference) -> str | None:
    """An anonymous token to pull, if the registry gives those out."""
    scheme, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
    realm = httpx.URL(challenge.get("realm", ""))
    local = refusal.url.scheme == "http" and _is_loopback(realm.host)
    if scheme.lower() != "bearer" or not (realm.scheme == "https" or local):
        return None
    query = {"scope": f"repository:{reference.name}:pull"}
    if "service" in challenge:
        query["service"] = challenge["service"]
    response = client.get(realm.copy_merge_params(query))
    _require_success(response, reference.repository, reference)
    try:
        answer = response.json()
        return str(answer.get("token") or answer["access_token"])
    except (ValueError, KeyError, AttributeError):
        return None


def _require_success(response: httpx.Response, image: str, reference: Reference) -> None:
    status = response.status_code
    # Docker Hub does not tell a repository that is missing from one that is private.
    denied = "insufficient_scope" in response.headers.get("WWW-Authenticate", "")
    if status == 404:
        key = "digest" if re.fullmatch(_DIGEST, reference.version) else "image"
        raise BadInput(f"{reference.host} has no image {image}; correct environment.{key}")
    if denied:
        raise BadInput(
            f"{reference.host} has no public repository {reference.name}; correct "
            f"environment.image, or for a private one log in, {_BY_HAND}"
        )
    if status in (401, 403):
        raise DownloadError(f"{reference.host} needs a login for {image}; log in, {_BY_HAND}")
    if status == 429:
        raise DownloadError(
            f"{reference.host} has put a rate limit on this address; wait, or log in, {_BY_HAND}"
        )
    if not response.is_success:
        raise DownloadError(
            f"{reference.host} answered HTTP {status} for {image}; try again, or {_BY_HAND}"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
