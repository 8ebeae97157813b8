"""Times zoo models on Tenfold, onnxruntime and OpenVINO. Fails if Tenfold is wrong on any."""

import sys

from benchmarks import cases
from benchmarks.race import race, workers
from benchmarks.results import progress, save_timings, timing_row


def main() -> int:
    parser = cases.argument_parser("compare", __doc__)
    add = parser.add_argument
    add("--threads", type=cases.numbers, default="1,2", help="counts")
    add("--shapes", type=cases.words, default="first", help="first, second or first,second")
    add("--seconds", type=float, default=6, help="of timing for each row of the table")
    add("--rounds", type=int, default=6, help="turns that each runtime gets")
    args = parser.parse_args()
    if not set(args.shapes) <= cases.SHAPES.keys():
        parser.error("the shapes are first and second")
    results = []
    with workers("openvino-default") as team:
        for case in [cases.zoo_case(name, args.shapes) for name in args.models]:
            for threads in args.threads:
                for result in race(case, threads, team, args.seconds, args.rounds):
                    progress(timing_row(result) | result.notes)
                    results.append(result)
    save_timings(args.output, results)
    return int(not all(result.ratio for result in results))


if __name__ == "__main__":
    sys.exit(main())
