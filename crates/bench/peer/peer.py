"""Times exllamav3 with its default settings, and prints what `lab bench --json` would.

It takes those of `lab bench`'s arguments that compare.py uses. `logits` prints the next token's, for each prompt.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from exllamav3 import Cache, Config, Generator, GreedySampler, Job, Model, Tokenizer
from exllamav3.constants import PAGE_SIZE
from exllamav3.modules.quant import LinearEXL3
from synthetic import BLOCK, HIDDEN, MARKERS, marker

Row = dict[str, Any]
ROW_COUNTS = (1, 6, 16, 128, 2048)
SHAPES = ((4096, 2048, 3), (1024, 32768, 5), (8192, 4096, 5), (4096, 129280, 6))
STEPS = 200


def device_microseconds(calls: list[Callable[[], object]]) -> float:
    """The median time a call. They queue up behind a spin, so that Python's own cost is hidden."""
    times = []
    for _ in range(8):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        torch.cuda._sleep(60_000_000)
        start.record()
        for call in calls:
            call()
        end.record()
        torch.cuda.synchronize()
        times.append(1000 * start.elapsed_time(end) / len(calls))
    return statistics.median(times[3:])


def row(name: str, rows: int, microseconds: float) -> Row:
    return {"name": name, "rows": rows, "microseconds": microseconds, "tokens_per_second": 1e6 * rows / microseconds}


def random_layer(inputs: int, outputs: int, bits: int, codebook: str) -> LinearEXL3:
    trellis = torch.randint(-(2**15), 2**15, (inputs // 16, outputs // 16, 16 * bits), dtype=torch.int16, device="cuda")
    suh, svh = torch.full((inputs,), 0.01).half().cuda(), torch.ones(outputs).half().cuda()
    markers = {codebook: marker(MARKERS[codebook])}
    return LinearEXL3(None, inputs, outputs, suh=suh, svh=svh, trellis=trellis, **markers)


def linear(codebook: str) -> Iterator[Row]:
    for inputs, outputs, bits in SHAPES:
        copies = max(2, 250_000_000 // (inputs * outputs * bits // 8))
        layers = [random_layer(inputs, outputs, bits, codebook) for _ in range(copies)]
        for rows in ROW_COUNTS:
            x = torch.randn(rows, inputs).half().cuda()
            microseconds = device_microseconds([partial(layer.forward, x, {}) for layer in layers])
            yield row(f"linear {inputs} → {outputs}, {bits} bits", rows, microseconds)


def moe(folder: str) -> Iterator[Row]:
    config = Config.from_directory(folder)
    model = Model.from_config(config)
    model.load("cuda:0")
    blocks = [module.mlp for module in model.modules if hasattr(module, "mlp")]
    for rows in ROW_COUNTS:
        inputs = [torch.randn(1, rows, HIDDEN).half().cuda() for _ in range(6 if rows < 100 else 1)]
        microseconds = device_microseconds([partial(block.forward, x, {}) for x in inputs for block in blocks])
        yield row("MoE block, 6 of 216 experts", rows, microseconds)


def cache_tokens(context: int) -> int:
    """Whole pages, with room for the reply."""
    return -(-context // PAGE_SIZE) * PAGE_SIZE + 1024


def load_generator(folder: str, sequences: int, context: int, chunk: int) -> tuple[Config, Generator]:
    config = Config.from_directory(folder)
    model = Model.from_config(config)
    cache = Cache(model, max_num_tokens=sequences * cache_tokens(context), max_batch_size=sequences)
    model.load("cuda:0", max_chunk_size=chunk)
    return config, Generator(model, cache, Tokenizer(config), max_batch_size=sequences, max_chunk_size=chunk)


def logits(folder: str, prompts: list[list[int]], chunk: int) -> Iterator[Row]:
    config, generator = load_generator(folder, 1, 1024, chunk)
    for prompt in prompts:
        generator.enqueue(Job(torch.tensor([prompt]), max_new_tokens=2, sampler=GreedySampler(), return_logits=True))
        steps = []
        while generator.num_remaining_jobs():
            steps += [result["logits"] for result in generator.iterate() if "logits" in result]
        yield {"logits": steps[0][0, 0, : config.vocab_size].float().tolist()}


def run_jobs(generator: Generator, jobs: list[Job]) -> tuple[float, float]:
    """The seconds of the median step that serves every job, and of the last job's prefill."""
    generator.enqueue(jobs)
    stamps, last = [], {}
    while generator.num_remaining_jobs():
        streaming = [result for result in generator.iterate() if result["stage"] == "streaming"]
        if len(streaming) >= len(jobs):
            stamps.append(time.perf_counter())
            last = streaming[-1]
    return statistics.median(later - earlier for earlier, later in pairwise(stamps)), last.get("time_prefill", 0.0)


def generation(folder: str, sequences: int, contexts: list[int], chunk: int, prefills: int) -> Iterator[Row]:
    config, generator = load_generator(folder, sequences, max(contexts), chunk)

    def run(context: int, steps: int) -> tuple[float, float]:
        # New ids, which no cached page can serve.
        prompts = torch.randint(2, config.vocab_size, (sequences, 1, context))
        return run_jobs(generator, [Job(ids, max_new_tokens=steps, sampler=GreedySampler()) for ids in prompts])

    run(min(contexts[0], 2 * chunk), 20)
    for context in contexts:
        runs = [run(context, STEPS) for _ in range(prefills)]
        if sequences == 1:
            seconds = [prefill for _, prefill in runs]
            median = row(f"prefill, 1 × {context} tokens", context, 1e6 * statistics.median_high(seconds))
            yield {**median, "runs_tokens_per_second": [context / it for it in seconds]}
        yield row(f"decode, {sequences} × {context} tokens", sequences, 1e6 * runs[-1][0])


def rounds(folder: str, contexts: list[int], chunk: int) -> Iterator[Row]:
    """The median of rounds that draft a block and check all of it."""
    os.environ["EXL3_DSPARK_CONF"] = "0"
    config = Config.from_directory(folder)
    model, drafter = Model.from_config(config), Model.from_config(config, component="mtp")
    size = {"max_num_tokens": cache_tokens(max(contexts)), "max_batch_size": 1, "max_history": BLOCK}
    cache, draft_cache = Cache(model, **size), Cache(drafter, **size)
    drafter.load("cuda:0")
    model.load("cuda:0", max_chunk_size=chunk)
    drafting = {"draft_model": drafter, "draft_cache": draft_cache, "record_draft_stats": True}
    generator = Generator(model, cache, Tokenizer(config), max_batch_size=1, max_chunk_size=chunk, **drafting)
    for context in contexts:
        job = Job(torch.randint(2, config.vocab_size, (1, context)), max_new_tokens=STEPS, sampler=GreedySampler())
        step, _ = run_jobs(generator, [job])
        # The last rounds are cut to the token limit.
        if statistics.median(checked for _, checked, _ in job.draft_stats) != BLOCK:
            raise RuntimeError(f"most rounds checked fewer than {BLOCK} tokens")
        yield row(f"round, 1 × {context} tokens", 1 + BLOCK, 1e6 * step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["linear", "moe", "decode", "batch", "round", "logits"])
    parser.add_argument("--codebook", choices=list(MARKERS))
    parser.add_argument("--checkpoint")
    parser.add_argument("--context", type=int, nargs="+")
    parser.add_argument("--chunk", type=int, default=2048)
    parser.add_argument("--prefills", type=int, default=1)
    parser.add_argument("--prompts", type=json.loads, help="for logits: a JSON array of arrays of ids")
    args = parser.parse_args()
    work = {
        "linear": linear(args.codebook),
        "moe": moe(args.checkpoint),
        "decode": generation(args.checkpoint, 1, args.context, args.chunk, args.prefills),
        "batch": generation(args.checkpoint, 8, [1024], args.chunk, 1),
        "round": rounds(args.checkpoint, args.context, args.chunk),
        "logits": logits(args.checkpoint, args.prompts, args.chunk),
    }
    with torch.inference_mode():
        rows = list(work[args.work])
    # On a line of its own, after whatever the library printed.
    print("\n" + json.dumps({"rows": rows, "peak_bytes": torch.cuda.max_memory_allocated()}))


if __name__ == "__main__":
    main()
