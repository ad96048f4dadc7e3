"""InferenceX's aggregates: rates for each GPU, and times in seconds."""

from typing import Any

from k3repro.analysis.importers.results import (
    ForeignResult,
    ForeignSystem,
    count,
    described,
    flat_spread,
    parallelism,
    positive,
)

_TIMES = {"ttft": "ttft", "tpot": "tpot", "gap": "itl", "latency": "e2el"}


def inferencex_results(entry: dict[str, Any]) -> list[ForeignResult]:
    """`isl` and `osl` are the upper ends of what it asked for, so the lengths stay unknown."""
    if _is_true(entry.get("is_multinode")) or _is_true(entry.get("disagg")):
        prefill, decode = (count(entry[f"num_{side}_gpu"]) or 0 for side in ("prefill", "decode"))
        # It divides the output by the decoding GPUs alone.
        gpus, decoding, nodes, sizes = prefill + decode, decode or prefill, None, None
    else:
        tp, pp, pcp = (count(n) or 1 for n in (entry["tp"], entry.get("pp"), entry.get("pcp_size")))
        gpus = decoding = count(entry.get("num_gpus")) or tp * pp * pcp
        named = {"tp-size": tp, "pp-size": pp, "dcp-size": entry.get("dcp_size")}
        named |= {"ep-size": entry.get("ep"), "dp-size": 1}
        if _is_true(entry.get("dp_attention")):
            named["dp-size"] = tp
        nodes, sizes = 1, parallelism(named)
    figures = {
        "output_tok_s": positive(entry["output_tput_per_gpu"], decoding),
        "total_tok_s": positive(entry.get("tput_per_gpu"), gpus),
    }
    for ours, theirs in _TIMES.items():
        figures |= flat_spread(ours, entry, theirs, 1000)
    speculation = described(entry.get("spec_decoding")).casefold()
    about = [entry.get(key) for key in ("framework", "image", "precision")]
    about += [
        value for key, value in sorted(entry.items()) if key.startswith(("prefill_", "decode_"))
    ]
    system = ForeignSystem(
        model=entry.get("model"),
        accelerator=described(entry["hw"]).partition("-")[0] or None,  # The rest names a cluster.
        gpus=gpus,
        nodes=nodes,
        parallelism=sizes,
        speculative=speculation != "none" if speculation else None,
        engine=described(*about),
    )
    asked = described(entry.get("isl"), entry.get("osl"))
    return [ForeignResult(figures, system, count(entry["conc"]), asked=asked)]


def _is_true(value: object) -> bool:
    return str(value).casefold() == "true"
