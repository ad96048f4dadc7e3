"""`--attention-backend windowed`: attention over a model's `sliding_window`, in plain torch.

SGLang's torch backend cannot verify a draft, and takes quadratic time even with a window. Its
Triton backend can, but the interpreter needs seconds for each thousand tokens.
"""

from typing import Any

from .imports import after_import

NAME = "windowed"


def install() -> None:
    after_import("sglang.srt.server_args", lambda m: m.add_attention_backend_choices([NAME]))
    after_import("sglang.srt.layers.attention.attention_registry", _register)
    after_import("sglang.srt.speculative.draft_worker_common", _allow_for_a_draft)
    after_import("sglang.srt.utils.common", _keep_bookkeeping_in_torch)


def _allow_for_a_draft(draft_worker: Any) -> None:
    draft_worker._SUPPORTED_DRAFT_BACKENDS += (NAME,)


def _keep_bookkeeping_in_torch(common: Any) -> None:
    """SGLang computes positions and slots in Triton for every backend that it does not know."""
    supports = common.support_triton
    common.support_triton = lambda backend: backend != NAME and supports(backend)


def _register(registry: Any) -> None:
    def create(runner: Any) -> Any:
        from .windowed_backend import WindowedBackend

        return WindowedBackend(runner)

    registry.register_attention_backend(NAME)(create)
