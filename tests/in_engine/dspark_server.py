"""`sglang.launch_server`, with the little that DSpark in 0.5.16 needs in order to run on a CPU.

Run it with Triton's interpreter on. Spawned workers import this module again, and get the same.
"""

import runpy

import torch
from k3repro_engine import cpu
from k3repro_engine.cpu.imports import after_import


def accept_the_cpu(hook):
    """The first check of DSpark's arguments refuses every device but `cuda`."""
    check = hook._handle_dspark

    def check_as_cuda(arguments):
        arguments.device = "cuda"
        check(arguments)
        arguments.device = "cpu"

    hook._handle_dspark = check_as_cuda


def launch_the_gpu_kernel(cache_locs):
    """It picks a kernel by platform, and returns None on one that it does not know."""
    cache_locs._is_hip = True


def attend_to_the_drafts_own_block(triton_backend):
    """A draft's block is one token shorter than the target's, but 0.5.16 gives both the target's
    length, and writes past the end of the draft's output. 0.5.17 takes it from the batch."""
    backend = triton_backend.TritonAttnBackend
    plan = backend.init_forward_metadata

    def plan_for_this_block(self, batch):
        if batch.forward_mode.is_target_verify():
            self.num_draft_tokens = batch.spec_info.draft_token_num
        plan(self, batch)

    backend.init_forward_metadata = plan_for_this_block


def keep_embeddings_in_float32(dflash):
    """The runner casts them to bfloat16 whatever the model's type, and NumPy has no bfloat16."""
    forward = dflash.DFlashDraftModel.forward

    def forward_uncast(self, ids, positions, batch, **options):
        return forward(
            self, ids, positions, batch, **options | {"input_embeds": batch.input_embeds}
        )

    dflash.DFlashDraftModel.forward = forward_uncast


cpu.prepare()
after_import("sglang.srt.arg_groups.speculative_hook", accept_the_cpu)
after_import("sglang.kernels.ops.speculative.cache_locs", launch_the_gpu_kernel)
after_import("sglang.srt.layers.attention.triton_backend", attend_to_the_drafts_own_block)
after_import("sglang.srt.models.dflash", keep_embeddings_in_float32)
# A CPU has no streams whose memory must be kept alive.
torch.Tensor.record_stream = lambda tensor, stream: None

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
