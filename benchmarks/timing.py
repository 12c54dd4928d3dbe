"""What the benchmarks share."""

import time


def best_times(contenders, synchronize=lambda: None, repeats=3):
    """Return each contender's least time. After a warm-up they take turns, so noise hits all."""
    best = dict.fromkeys(contenders, float("inf"))
    for turn in range(repeats + 1):
        for name, run in contenders.items():
            synchronize()
            time.sleep(0.05)  # OpenMP's threads spin for a while, on the next contender's cores.
            start = time.perf_counter()
            run()
            synchronize()
            if turn:
                best[name] = min(best[name], time.perf_counter() - start)
    return best
