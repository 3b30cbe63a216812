"""Where an iteration's time goes at the paper's model size, how near that is to the CPU's limit, and whether
`torch.compile` helps."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import profile

from benchmarks.commands import least_seconds, row
from benchmarks.systems import loop_of
from crisp.cache import Cache
from sweeper.search.rounds import LARGEST_PACK

SETTINGS = {"precision": "float32", "clips": {"batch": 2, "short_sides": [360]}, "incremental.pool": 1}
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mkldnn_convolution")


def report(name: str, work: Callable[[], object], flops_per_second: float) -> None:
    taken = least_seconds(work, 4)
    for _ in range(2):  # The profiler's own first allocations would count as the operators' time.
        with profile(with_flops=True) as run:
            work()
    events = [event for event in run.key_averages() if event.key.startswith("aten::")]
    flops = sum(event.flops for event in events if event.key[6:] in (*PRODUCTS, "conv2d"))
    times = Counter({event.key[6:]: event.self_cpu_time_total for event in events})
    total, products = times.total(), sum(times.pop(own, 0) for own in PRODUCTS)
    others = ", ".join(f"{own} {spent / total:.0%}" for own, spent in times.most_common(4))
    row(name, taken, flops / 1e9, flops / flops_per_second, f"{products / total:.0%}", others)


def main(_scratch: object) -> None:
    left, right = torch.randn(2, 2048, 2048)
    rate = 2 * 2048**3 / least_seconds(partial(torch.mm, left, right), 10)
    print(f"A large matrix product runs at {rate / 1e9:.0f} GFLOP/s.\n")
    row("Work on two clips", "Seconds", "GFLOP", "Seconds at that rate", "Time in products", "Next operators")
    for trials in (1, LARGEST_PACK):
        loop = loop_of(SETTINGS, trials)
        loop.cache = Cache(1)
        report(f"all but the encoder, {trials} trials", partial(next, loop.run()), rate)
    encode = partial(loop.learner.encode, loop.batches(0))
    report("encoder", encode, rate)
    for part in (loop.learner.network.backbone, loop.learner.network.sem_seg_head["pixel_decoder"]):
        part.compile()
    with torch.compiler.config.patch(force_disable_caches=True):
        first, later = least_seconds(encode, 1), least_seconds(encode)
    print(f"\nCompiled, the encoder takes {first:.0f} s at first, and then {later:.2f} s.")
