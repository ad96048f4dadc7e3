"""The toy model of `fake_sglang` behind OpenAI's completions, in three servers' dialects."""

import json

from tests.doubles import fake_sglang


def speak(server, dialect, cap=20):
    """`vllm` refuses more logprobs than `cap`, `llama` cuts its lists, and `text` has no ids."""

    class Handler(fake_sglang.Handler):
        def do_GET(self):
            self.reply({"error": "not found"}, 404)

        def do_POST(self):
            if self.path != "/v1/completions":
                return super().do_POST()
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if isinstance(request["prompt"], str):
                return self.reply({"error": "only token ids are understood"}, 400)
            top_k, echo = request.get("logprobs", 0), request.get("echo")
            if (dialect == "vllm" and top_k > cap) or (dialect == "llama" and echo):
                return self.reply({"error": "that is not allowed"}, 400)
            echo = echo and not request.get("return_token_ids")
            native = {
                "input_ids": request["prompt"],
                "sampling_params": request | {"max_new_tokens": request["max_tokens"]},
                "top_logprobs_num": min(top_k, cap),
                "logprob_start_len": 0 if echo else -1,
            }
            return self.reply({"choices": [_choice(dialect, self.score(native), echo)]})

    server.RequestHandlerClass = Handler
    return server


def _choice(dialect, answer, echo):
    meta, sides = answer["meta_info"], ("input", "output") if echo else ("output",)
    own, tops = ([e for s in sides for e in meta[f"{s}_{k}_logprobs"]] for k in ("token", "top"))
    if dialect == "llama":
        content = [
            {"id": token, "logprob": value}
            | {"top_logprobs": [{"id": entry[1], "logprob": entry[0]} for entry in top]}
            for (value, token, _), top in zip(own, tops, strict=True)
        ]
        return {"logprobs": {"content": content}}
    name = "token_id:{}".format if dialect == "vllm" else chr
    logprobs = {
        "tokens": [name(entry[1]) for entry in own],
        "token_logprobs": [entry[0] for entry in own],
        "top_logprobs": [top and {name(entry[1]): entry[0] for entry in top} for top in tops],
    }
    return {"logprobs": logprobs} | (
        {"token_ids": answer["output_ids"]} if dialect == "vllm" else {}
    )
