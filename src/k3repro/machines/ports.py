"""TCP ports for servers that are about to start."""

import itertools
import random
import socket
import sys

LOOPBACK = "127.0.0.1"
_BELOW_EPHEMERAL = range(20_001, 30_000)


def free_ports(count: int) -> list[int]:
    """SGLang binds its port after the load. By then its ranks could have drawn an ephemeral one."""
    candidates = random.SystemRandom().sample(_BELOW_EPHEMERAL, len(_BELOW_EPHEMERAL))
    free = (port for port in candidates if why_unavailable(LOOPBACK, port) is None)
    return list(itertools.islice(free, count))


def why_unavailable(host: str, port: int) -> str | None:
    """Why a server could not listen there, or None if it could."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
            probe.listen()
        except OSError as error:
            return f"port {port} on {host} cannot be used: {error.strerror}"
    return None


def local_url(host: str, port: int) -> str:
    """How this machine reaches a server of its own that listens on `host`."""
    return f"http://{LOOPBACK if host == '0.0.0.0' else host}:{port}"


if __name__ == "__main__":  # How another node is asked for its free ports.
    print(*free_ports(int(sys.argv[1])))
