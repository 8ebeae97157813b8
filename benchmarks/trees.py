"""An ensemble of full decision trees beside onnxruntime: the compile, one row, and many.

python -m benchmarks.trees [--trees N] [--depth N] [--threads N]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import tenfold

FEATURES, ROUNDS = 30, 5


def ensemble(trees: int, depth: int) -> onnx.ModelProto:
    rng, count = np.random.default_rng(), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * count), count)
    is_split = node < count // 2
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": rng.integers(FEATURES, size=len(node)),
        "nodes_values": rng.normal(0, 0.5, len(node)),
        "nodes_truenodeids": (2 * node + 1) * is_split,
        "nodes_falsenodeids": (2 * node + 2) * is_split,
        "target_treeids": tree[~is_split],
        "target_nodeids": node[~is_split],
        "target_ids": 0 * node[~is_split],
        "target_weights": rng.normal(size=(~is_split).sum()),
    }
    given = {name: values.tolist() for name, values in lists.items()}
    only = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **given
    )
    x, y = (
        helper.make_tensor_value_info(n, 1, ["rows", size])
        for n, size in [("x", FEATURES), ("y", 1)]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(
        helper.make_graph([only], "trees", [x], [y]), opset_imports=opsets, ir_version=8
    )


def seconds(run: Callable[..., object], feeds: list[dict[str, np.ndarray]]) -> float:
    """For one call. Rows differ from call to call, as they do in use."""
    start = time.perf_counter()
    for each in feeds:
        run(None, each)
    return (time.perf_counter() - start) / len(feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("--trees", 500), ("--depth", 8), ("--threads", 1):
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    source, start = ensemble(args.trees, args.depth), time.perf_counter()
    ours = tenfold.compile(source, threads=args.threads)
    print(f"compiled in {time.perf_counter() - start:.1f} s")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(source.SerializeToString(), options)
    draw = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for rows, calls in (1, 2000), (10_000, 1):
        feeds = [{"x": draw((rows, FEATURES))} for _ in range(calls)]
        np.testing.assert_allclose(*(each.run(None, feeds[0]) for each in (ours, peer)), 0, 1e-3)
        times = [[seconds(each.run, feeds) for each in (ours, peer)] for _ in range(ROUNDS)]
        own, theirs = np.median(times, 0) * 1e3
        print(f"{rows} rows: {own:.3g} ms, onnxruntime {theirs:.3g} ms, ratio {theirs / own:.2f}")


if __name__ == "__main__":
    main()
