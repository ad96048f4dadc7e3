"""All that a Wafer recipe downloads, served on loopback under the addresses that it pins.

Usage: python -m tests.doubles.fake_internet RECIPE FOLDER

It prints the variables that lead there, and serves until its standard input ends. It is a program
so that it can start inside the Slurm cluster's network.
"""

import hashlib
import json
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes import image_registry
from k3repro.tasks.accuracy.dataset import pinned_gsm8k
from tests.doubles import corpus, fake_docker, fake_engine, fake_hub, fake_registry, pupil

REMOTE_CODE = Path(__file__).with_name("k3_image") / "remote_code"
SHARD = "model-00001-of-00001.safetensors"
LONGEST_DOWNLOAD_S = 240
REGISTRY_HOST, FILE_HOST = "registry-1.docker.io", "raw.githubusercontent.com"


def digest_of(environment):
    """The one that it pins, or else the one that the registry gives for its tag."""
    return environment.digest or fake_registry.DIGEST


def hub_for(recipe, folder):
    fake_engine.write_shard(folder / "shard")
    shard = (folder / "shard").read_bytes()
    config = {"model_type": "kimi_k3", "text_config": recipe.model.config}
    tokenizer = {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}}
    target = {
        "config.json": json.dumps(config).encode(),
        "tokenizer_config.json": json.dumps(tokenizer).encode(),
        "tiktoken.model": b"IQ== 0\n",
        SHARD: shard,
        **{path.name: path.read_bytes() for path in REMOTE_CODE.glob("*.py")},
    }
    draft = {
        "config.json": json.dumps(recipe.draft.config or {}).encode(),
        "model.safetensors": shard,
    }
    hub = fake_hub.Hub(target, recipe.model.repo, recipe.model.revision)
    hub.others.append(fake_hub.Hub(draft, recipe.draft.repo, recipe.draft.revision))
    return hub


def outlast_shakedown(hub, recipe, docker):
    """The weights take as long as the shakedown of all arms, however slow this machine is."""
    while (SHARD, 0) not in hub.gets:
        time.sleep(0.2)
    deadline = time.monotonic() + LONGEST_DOWNLOAD_S
    while time.monotonic() < deadline:
        calls = [call["arguments"] for call in fake_docker.calls_in(docker)]
        removed = {call[-1] for call in calls if call[0] == "rm" and "-rank" in call[-1]}
        if len(removed) == len(recipe.arms) * recipe.nodes:
            break
        time.sleep(0.2)
    hub.closing.set()


def registry_for(environment):
    served = fake_registry.Registry()
    served.name, served.digest = (
        image_registry.parse(environment.image).name,
        digest_of(environment),
    )
    served.tags = [environment.image.rpartition(":")[2]]
    served.realm = f"https://{REGISTRY_HOST}/token"
    return served


class Files(ThreadingHTTPServer):
    """Stand-ins for the corpus and for GSM8K, which are not ours to ship."""

    def __init__(self, recipe, folder):
        super().__init__(("127.0.0.1", 0), _FileHandler)
        questions = (json.dumps({"turns": [passage]}) + "\n" for passage in corpus.PASSAGES)
        stand_ins = (
            (recipe.corpus, "".join(questions).encode()),
            (pinned_gsm8k(), pupil.write_sums(folder, 1319).read_bytes()),
        )
        self.content = {urlsplit(pin.url).path: data for pin, data in stand_ins}
        self.hashes = {pin.sha256: hashlib.sha256(data).hexdigest() for pin, data in stand_ins}


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class _FileHandler(_Quiet):
    def do_GET(self):
        data = self.server.content[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Proxy(ThreadingHTTPServer):
    """It forwards nothing: each host's TLS ends here, at the server that stands for it."""

    def __init__(self, hosts, folder):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.hosts, self.certificate, key = hosts, folder / "certificate.pem", folder / "key.pem"
        names = ",".join(f"DNS:{host}" for host in hosts)
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName={names}"
        openssl = ["openssl", *request.split(), "-keyout", key, "-out", self.certificate]
        subprocess.run(openssl, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        self.strays = folder / "strays"


class _ProxyHandler(_Quiet):
    def do_CONNECT(self):
        if not (server := self.server.hosts.get(self.path.partition(":")[0])):
            with self.server.strays.open("a") as strays:
                print(self.path, file=strays)
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as connection:
            return server.finish_request(connection, self.client_address)


def main(recipe_name, folder):
    recipe = load_recipe(recipe_name)
    files = Files(recipe, folder)
    proxy = Proxy({REGISTRY_HOST: registry_for(recipe.environment), FILE_HOST: files}, folder)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    hub = hub_for(recipe, folder)
    hub.stall_at[SHARD] = 1
    waiting = (hub, recipe, folder / "docker")
    threading.Thread(target=outlast_shakedown, args=waiting, daemon=True).start()
    variables = {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_DOWNLOAD_TIMEOUT": str(2 * LONGEST_DOWNLOAD_S),
        "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}",
        "SSL_CERT_FILE": str(proxy.certificate),
        "FAKE_PINS": json.dumps(files.hashes),
    }
    print(json.dumps(variables), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
