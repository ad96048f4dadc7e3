"""A server that does sums and reads codes back, with a tokenizer of bytes."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from k3repro.engines.tokenizer import Tokenizer


class ByteTokenizer(Tokenizer):
    def _encode(self, texts, chats):
        rendered = [
            "".join(f"<{m['role']}>{m['content']}" for m in chat) + "<assistant>" for chat in chats
        ]
        return tuple([list(text.encode()) for text in part] for part in (texts, rendered))


def write_sums(folder, count):
    rows = (
        {
            "question": f"What is {n} + 1000?",
            "answer": f"Add <<{n}+1000={n + 1000}>>them.\n#### {n + 1000:,}",
        }
        for n in range(count)
    )
    path = folder / "sums.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Pupil:
    """It errs on the sums that `errs_on` picks, and forgets the first `forgets` of a prompt."""

    def __init__(self, errs_on=lambda n: False, forgets=0.0):
        self.errs_on, self.forgets, self.prompts = errs_on, forgets, []

    def reply(self, prompt):
        self.prompts.append(prompt)
        if isinstance(prompt, str):
            n = int(re.findall(r"What is (\d+)", prompt)[-1])
            return f" Adding gives it.\n#### ${n + 1000 + self.errs_on(n):,}.00\n\nQuestion: 1 + 1?\n#### 2"
        text = bytes(prompt[int(len(prompt) * self.forgets) :]).decode()
        known = dict(re.findall(r"the (\w+ \w+) vault is (\d+)", text))
        vaults = re.search(r"these vaults: (.*)\?", text)[1].split(", ")
        return "\n".join(f"{vault}: {known.get(vault, 123456)}" for vault in vaults)


@contextmanager
def serving(pupil, status=200, finish="stop"):
    """Yields the URL of both `/generate` and `/v1/completions`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert body.get("sampling_params", body)["temperature"] == 0
            if self.path == "/generate":
                text = pupil.reply(body.get("text") or body["input_ids"])
                answer = {
                    "text": text,
                    "meta_info": {"finish_reason": {"type": finish}, "completion_tokens": 9},
                }
            else:
                choice = {"text": pupil.reply(body["prompt"]), "finish_reason": finish}
                answer = {"choices": [choice], "usage": {"completion_tokens": 9}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
