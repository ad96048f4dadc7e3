"""A server that answers each generation with the bytes that a test gives it."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
CHUNKED = HEAD[:-2] + b"Transfer-Encoding: chunked\r\n\r\n"
KEEP_OPEN = object()


def events(*values):
    texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def generated(tokens, last=False, ids=(), **meta):
    reason = {"type": "length"} if last else None
    meta |= {"completion_tokens": tokens, "finish_reason": reason}
    return {"output_ids": list(ids), "meta_info": meta}


def delta(finish_reason=None, count=None, **fields):
    usage = None if count is None else {"completion_tokens": count}
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}], "usage": usage}


def usage(completion_tokens, **fields):
    return {"choices": [], "usage": {"completion_tokens": completion_tokens, **fields}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.reply(self.server.models)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.reply(self.server.tokenize(body))
        self.server.seen.append((self.path, body, self.client_address[1]))
        self.close_connection = True
        for piece in self.server.script(body):
            if piece is KEEP_OPEN:
                self.close_connection = False
            elif isinstance(piece, bytes):
                self.wfile.write(piece)
            else:
                time.sleep(piece)
        return None

    def reply(self, value):
        data = json.dumps(value).encode()
        self.send_response(200 if value else 404)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 2048

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


@contextlib.contextmanager
def serving(script, models=None, tokenize=lambda body: None, tls=None):
    """`script` yields bytes to send and seconds to wait, for a request's body."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.script, server.models, server.tokenize, server.seen = script, models, tokenize, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
