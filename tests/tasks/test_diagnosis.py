import pytest

from k3repro.tasks.process.diagnosis import cause_in_log, cause_of_exit, known_failure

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
BUILDER = '  File "/sglang/srt/speculative/dflash_utils.py", line 831, in build_dflash_verify_target_probs\n    target_probs = top_k_renorm_prob(\n'
NOT_CALLABLE = "TypeError: 'NoneType' object is not callable"
GPU_FULL = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB."
COLLECTIVE = "[E731 10:10:00.4 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE)"
SMALLER, LARGER = "mem-fraction-static=0.8", "mem-fraction-static=0.9"


@pytest.fixture
def log(tmp_path):
    def write(text):
        (tmp_path / "log").write_text(START + text + "\n")
        return tmp_path / "log"

    return write


@pytest.mark.parametrize("prefix", ["", "[2026-07-31 10:00:09 TP3] ", "[rank3]: ", " 1: [rank3]:"])
@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (GPU_FULL, SMALLER),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.", SMALLER),
        ("RuntimeError: Triton Error [CUDA]: out of memory", SMALLER),
        ("torch.AcceleratorError: HIP error: out of memory", SMALLER),
        ("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.", LARGER),
        ("ValueError: Loaded weights leave no GPU memory for the KV cache under", LARGER),
        ("RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache.", LARGER),
        ("RuntimeError: Hybrid (mamba/linear-attention) state cache is too small to serve any requests.", LARGER),
        ("RuntimeError: Prefill out of memory. Try to lower your batch size.", "max-running-requests"),
        ("RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied", "other processes, which"),
        ("RuntimeError: Rank 0 scheduler died during initialization (exit code: -9).", "more RAM"),
        ("Subprocess scheduler_0 (pid=7) crashed with exit code -9.", "more RAM"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=4.0.", "more RAM"),
        (BUILDER + "NameError: name 'top_k_renorm_prob' is not defined. Did you mean: 'top_p_renorm_prob'?", "fixes.top-k-renorm"),
        (BUILDER + NOT_CALLABLE, "environment=rocm-current"),
        ("AssertionError: Aiter MLA supports num_head of 4, 8, or multiples of 16 in [16, 128].", "server.flags.attention-backend=triton"),
        (COLLECTIVE, "server.interface"),
        ("torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 8/16 clients joined.", "server.interface"),
        ("torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0", "server.interface"),
        ("ValueError: TP rank 0 could finish the model loading, but there are other ranks", "dist-timeout"),
        ("Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)", "watchdog-timeout=3600"),
        ("Exception: Capture cuda graph failed: invalid argument", "cuda-graph-max-bs-decode"),
        ("RuntimeError: HIP error: operation not permitted when stream is capturing", "cuda-graph-max-bs-decode"),
        (CAPTURING + "Fatal Python error: Aborted", "cuda-graph-max-bs-decode"),
        ("sglang serve: error: unrecognized arguments: --cuda-graph-max-bs 8", "server.flags.NAME=false"),
    ],
)  # fmt: skip
def test_a_known_failure_comes_once_with_its_remedy(log, prefix, text, remedy):
    path = log("".join(f"{prefix}{line}\n" for line in text.splitlines()) * 8)
    assert cause_in_log(path) == known_failure(path)
    assert known_failure(path).count(remedy) == 1
    assert text.splitlines()[-1][-40:] in known_failure(path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        NOT_CALLABLE,
        CAPTURING + CAPTURED + "Fatal Python error: Aborted",
        "RuntimeError: Rank 0 scheduler died during initialization (exit code: 1). If exit code is -9 (SIGKILL), a common cause is the OS OOM killer.",
        f"{GPU_FULL}\nThe server is fired up and ready to roll!",
    ],
)
def test_what_only_looks_like_one(log, text):
    assert known_failure(log(text)) is None


def test_a_cause_is_preferred_to_its_symptom(log):
    assert "out of GPU memory" in known_failure(log(f"{COLLECTIVE}\n{GPU_FULL}"))
    assert known_failure(log(f"[rank1]: KeyError: 'w'\n{COLLECTIVE}")).startswith("KeyError: 'w'\n")


def test_a_remedy_says_that_an_arm_s_own_flag_wins(log):
    assert "arms.ARM.flags.NAME" in known_failure(log(GPU_FULL))


def test_a_silent_kill_points_to_the_kernel(log, tmp_path):
    assert "dmesg" in cause_of_exit(137, log("loading"))
    assert "dmesg" not in cause_of_exit(137, log("KeyError: 1\nkill_process_tree called: pid=7"))
    assert "dmesg" not in cause_of_exit(143, log("loading"))
    assert known_failure(tmp_path / "absent") is None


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
    assert cause in cause_of_exit(status, tmp_path / "log")
