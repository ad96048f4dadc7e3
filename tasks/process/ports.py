"""TCP ports for servers that are about to start."""

import socket
import sys
from contextlib import ExitStack

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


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
