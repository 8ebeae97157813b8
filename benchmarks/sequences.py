"""Tokens a second of several sequences in one step, beside one sequence alone.

python -m benchmarks.sequences [NAME] [--threads N] [--prompt N]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import tenfold
from benchmarks.cases import ZOO

COUNTS, STEPS, ROUNDS = (1, 2, 4, 8), 16, 5


def seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="smollm2_135m_int4")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--prompt", type=int, default=16, help="the tokens of the shortest")
    args = parser.parse_args()
    first = tenfold.Decoder(ZOO / args.name, args.threads)
    forks, times = [first.fork() for _ in range(max(COUNTS))], {n: list[float]() for n in COUNTS}
    for _ in range(ROUNDS):
        for count in COUNTS:
            for number, fork in enumerate(forks[:count]):
                fork.rewind(0)
                fork.feed(range(100, 100 + args.prompt + number))
            step = partial(tenfold.feed_many, forks[:count], [[500]] * count)
            times[count] += (seconds(step) for _ in range(STEPS))
    rates = {count: count / np.median(each) for count, each in times.items()}
    for count, rate in rates.items():
        print(f"{count} sequences: {rate:.0f} tokens a second, {rate / rates[1]:.2f} times one")


if __name__ == "__main__":
    main()
