import os
import tracemalloc

import pytest

from k3repro.engines.sglang.logs import SIGNS, known_failures
from k3repro.machines import diagnosis as logs
from k3repro.machines.ranks import running_ranks
from k3repro.machines.supervised import Command

START = """\
[2026-07-31 10:00:00] server_args=ServerArgs(watchdog_timeout=300, soft_watchdog_timeout=None, dist_timeout=None)
[2026-07-31 10:00:01 TP0] Ignore import error when loading sglang.srt.models.x: No module named 'y'
[2026-07-31 10:00:02 TP0] The memory capacity is unbalanced. Some GPUs may be occupied by other processes.
[2026-07-31 10:00:03 TP0] Available memory 3GB is less than required memory 4GB for warmup, reducing max_m to 8 to avoid out of memory
[2026-07-31 10:00:04 TP0] Scheduler watchdog timeout (self.watchdog_timeout=30, self.soft=True)
[rank3]:[W731 10:00:05.1 CUDACachingAllocator.cpp:1] Warning: expandable_segments not supported
"""
CAPTURING = "[2026-07-31 10:00:06 TP0] Capture target decode CUDA graph begin.\n"
CAPTURED = "[2026-07-31 10:00:07 TP0] Capture target decode CUDA graph end.\n"
DECODING = "[2026-07-31 10:00:08 TP0] Decode batch, #running-req: 8, #token: 9000\n"
ENDING = "[2026-07-31 10:00:09 TP3] Scheduler hit an exception: Traceback (most recent call last):\n"  # fmt: skip
FRAME = '  File "/sglang/srt/managers/scheduler.py", line 1419 in event_loop_overlap\n'
BUILDER = '  File "/sglang/srt/speculative/dflash_utils.py", line 831, in build_dflash_verify_target_probs\n    target_probs = top_k_renorm_prob(\n'
NOT_CALLABLE = "TypeError: 'NoneType' object is not callable"
GPU_FULL = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB."
COLLECTIVE = "[E731 10:10:00.4 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE)"
WATCHDOG = "[E731 10:10:00.4 ProcessGroupNCCL.cpp:1896] [PG ID 2 PG GUID 3 Rank 0] Process group watchdog thread terminated with exception: "
QUEUE = ":0:rocdevice.cpp            :3587: 13177094081 us:  Callback: Queue 0x7f91 "
ILLEGAL = "error: an illegal memory access was encountered"
ABORTED = "Fatal Python error: Aborted"

FAILURES = {
    "out of GPU memory": [
        GPU_FULL,
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "torch.AcceleratorError: HIP error: out of memory",
        WATCHDOG + "CUDA error: out of memory",
        QUEUE + "Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed",
        QUEUE + "aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed",
        "[AITER] all_reduce.cu:9 fail to call hipMalloc(&buffer, size) ---> [HIP error](out of memory)",
    ],
    "no room for the caches": [
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "ValueError: Loaded weights leave no GPU memory for the KV cache under",
        "RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache.",
        "RuntimeError: Hybrid (mamba/linear-attention) state cache is too small to serve any requests.",
    ],
    "a full KV cache": ["RuntimeError: Prefill out of memory. Try to lower your batch size."],
    "GPUs that something else is using": ["RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied"],
    "a process killed, most likely for want of host memory": [
        "RuntimeError: Rank 0 scheduler died during initialization (exit code: -9).",
        "Subprocess scheduler_0 (pid=7) crashed with exit code -9.",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=4.0.",
    ],
    "the sampling crash in speculative decoding": [
        BUILDER + "NameError: name 'top_k_renorm_prob' is not defined. Did you mean: 'top_p_renorm_prob'?",
        BUILDER + NOT_CALLABLE,
    ],
    "AITER's limit on attention heads": ["AssertionError: Aiter MLA supports num_head of 4, 8, or multiples of 16 in [16, 128]."],
    "a CPU that the job may not use": ["ValueError: CPU number 96 is not eligible; choose between [0, 1]"],
    "a fault in a GPU kernel": [
        WATCHDOG + "CUDA " + ILLEGAL,
        WATCHDOG + "HIP " + ILLEGAL,
        "torch.AcceleratorError: CUDA error: unspecified launch failure",
        "CUDA error (/flash_fwd_launch_template.h:188): an illegal memory access was encountered",
        "Memory access fault by GPU node-2 (Agent handle: 0x1) on address 0x7f00. Reason: Unknown.",
        "HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang",
        QUEUE + "aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent",
    ],
    "ranks that timed out waiting for each other": [
        COLLECTIVE,
        "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 8/16 clients joined.",
        "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0",
    ],
    "ranks that loaded at different speeds": ["ValueError: TP rank 0 could finish the model loading, but there are other ranks"],
    "a rank that lost its peer": ["RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4"],
    "a step that outlasted SGLang's watchdog": ["Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)"],
    "an aborted graph capture": [
        "Exception: Capture cuda graph failed: invalid argument",
        "RuntimeError: HIP error: operation not permitted when stream is capturing",
        CAPTURING + FRAME * 50 + ABORTED,
        "Capturing batches (bs=80):   0%| | 0/9 [00:00<?, ?it/s]Memory access fault by GPU node-2",
    ],
    "an unknown flag": ["sglang serve: error: unrecognized arguments: --cuda-graph-max-bs 8"],
}  # fmt: skip


def diagnose(path):
    return logs.diagnose(path, SIGNS)


@pytest.fixture
def log(tmp_path):
    def write(text):
        (tmp_path / "log").write_text(START + text + "\n")
        return tmp_path / "log"

    return write


def test_every_known_failure_has_a_case():
    assert {failure.name for failure in known_failures()} == FAILURES.keys()


@pytest.mark.parametrize("prefix", ["", "[2026-07-31 10:00:09 TP3] ", "[rank3]: ", " 1: [rank3]:"])
@pytest.mark.parametrize(("name", "text"), [(n, t) for n in FAILURES for t in FAILURES[n]])
def test_a_known_failure_is_named_once_with_its_line(log, prefix, name, text):
    path = log("".join(f"{prefix}{line}\n" for line in text.splitlines()) * 8)
    diagnosis = diagnose(path)
    assert diagnosis.explanation.name == name
    assert diagnosis.first_error.endswith(text[-20:])
    assert str(diagnosis).count(name) == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        NOT_CALLABLE,
        BUILDER + FRAME * 50 + NOT_CALLABLE,
        CAPTURING + CAPTURED + ABORTED,
        "RuntimeError: Rank 0 scheduler died during initialization (exit code: 1). If exit code is -9 (SIGKILL), a common cause is the OS OOM killer.",
        f"{GPU_FULL}\nThe server is fired up and ready to roll!",
        "KeyError: 1\nkill_process_tree called: pid=7\nSubprocess scheduler_0 (pid=8) crashed with exit code -9.",
    ],
)
def test_what_only_looks_like_one(log, text):
    assert diagnose(log(text)).failure is None


@pytest.mark.parametrize(
    "error",
    [
        WATCHDOG + "CUDA " + ILLEGAL,
        WATCHDOG + "HIP " + ILLEGAL,
        WATCHDOG + "CUDA error: uncorrectable ECC error encountered",
        "  what():  std::bad_alloc",
        GPU_FULL,
        ENDING + FRAME + "KeyError: 'w'",
    ],
)
def test_the_first_error_is_found_behind_other_ranks_stacks(log, error):
    stacks = (FRAME * 2_500 + f"{DECODING}{ABORTED}\n") * 8
    diagnosis = diagnose(log(f"{DECODING}{error}\n{stacks}{COLLECTIVE}"))
    assert len(stacks) > 1_400_000
    assert diagnosis.first_error.endswith(error[-12:])
    assert diagnosis.shows_origin
    assert "network" not in str(diagnosis)


def test_a_huge_log_with_a_huge_line_takes_little_memory(log):
    path = log("a" * 10_000_000 + "\n" + "\rloading 1%" * 10_000 + f"\r{GPU_FULL}")
    known_failures()
    tracemalloc.start()
    diagnosis = diagnose(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert diagnosis.first_error == GPU_FULL
    assert peak_bytes < 1_000_000


@pytest.mark.parametrize("then", [DECODING, ENDING])
def test_an_exception_that_the_server_outlived_is_not_the_cause(log, then):
    diagnosis = diagnose(log(f"ValueError: Request is disconnected\n{then}{GPU_FULL}"))
    assert (diagnosis.first_error, diagnosis.holds_for_any_weights) == (GPU_FULL, True)


def test_a_cause_is_preferred_to_its_symptom(log):
    diagnosis = diagnose(log(f"{COLLECTIVE}\n{GPU_FULL}"))
    assert (diagnosis.first_error, diagnosis.explanation.name) == (GPU_FULL, "out of GPU memory")


@pytest.mark.parametrize(("then", "explains"), [(COLLECTIVE, False), (GPU_FULL, True)])
def test_a_known_failure_does_not_hide_an_earlier_error(log, then, explains):
    diagnosis = diagnose(log(f"[rank1]: KeyError: 'w'\n{then}"))
    assert str(diagnosis).startswith("KeyError: 'w'\nThen: ")
    assert (diagnosis.explanation is not None) == explains
    assert not diagnosis.holds_for_any_weights


def test_a_secret_in_an_error_is_not_repeated(log):
    assert "hunter2" not in repr(diagnose(log("OSError: https://me:hunter2@example.org/x")))


def test_a_silent_kill_points_to_the_kernel(log, tmp_path):
    assert "dmesg" in diagnose(log("loading")).of_exit(137)
    assert "dmesg" not in diagnose(log("KeyError: 1\nkill_process_tree called: pid=7")).of_exit(137)
    assert "dmesg" not in diagnose(log("loading")).of_exit(143)
    assert diagnose(tmp_path / "absent").failure is None


@pytest.mark.parametrize(
    ("status", "log", "cause"),
    [
        (137, "loading\nshard 3\n", "was ended by SIGKILL: its log shows no error, and ends:\n    loading"),
        (2, "usage: sglang\nsglang serve: error: unrecognized arguments: --x\n", "unrecognized arguments: --x"),
        (1, "ImportError: optional\nThe server is fired up\nAssertionError: heads\n", ": AssertionError: heads"),
    ],
)  # fmt: skip
def test_the_cause_of_an_exit(tmp_path, status, log, cause):
    (tmp_path / "log").write_text(log)
    assert cause in diagnose(tmp_path / "log").of_exit(status)


@pytest.mark.slow
def test_the_node_that_exits_first_need_not_hold_the_cause(tmp_path):
    lost = FAILURES["a rank that lost its peer"][0]
    scripts = (f"until [ -e said ]; do sleep 0.01; done; echo '{lost}'; exit 1",)
    scripts += (f"echo '{GPU_FULL}'; touch said; exec sleep 60",)
    commands = [Command(["/bin/sh", "-c", script], {"PATH": os.defpath}) for script in scripts]
    with (
        (tmp_path / "lock").open("w") as lock,
        running_ranks(commands, [tmp_path / "0", tmp_path / "1"], lock.fileno(), SIGNS) as ranks,
    ):
        assert ranks.has_died(within_s=60)
        cause, diagnosis = ranks.explain()
    assert cause.startswith(f"rank 1 logged: {GPU_FULL}")
    assert cause.endswith("Rank 0 exited with status 1.")
    assert diagnosis.explanation.name == "out of GPU memory"


@pytest.mark.parametrize(
    "outlived",
    ["ConnectionResetError: [Errno 104] Connection reset by peer", "hipcc: error: no such file"],
)
@pytest.mark.parametrize(
    ("error", "known"),
    [
        ("IndexError: list index out of range", False),
        ("k3repro_engine.fixes.base.Refusal: this is not the code that it mends", False),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB", True),
    ],
)
def test_what_looks_fatal_and_was_outlived_hides_nothing(tmp_path, outlived, error, known):
    lines = [
        outlived,
        "Decode batch, #running-req: 1",
        "Scheduler hit an exception: Traceback",
        error,
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    found = diagnose(tmp_path / "log")
    assert (found.first_error, found.holds_for_any_weights) == (error, known)


def test_a_tools_complaint_gives_way_to_the_exception_that_ends_the_server(tmp_path):
    error = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB"
    (tmp_path / "log").write_text(
        f"hipcc: error: x\nScheduler hit an exception: Traceback\n{error}"
    )
    assert diagnose(tmp_path / "log").holds_for_any_weights
