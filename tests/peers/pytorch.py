"""Compares torch.compile's back end with eager mode, on the samples that PyTorch keeps of its ops.

    python -m tests.peers.pytorch --dtype int64 -k pool

It prints the ops with a wrong result or a crash, and counts the refusals. Results that PyTorch leaves
open, such as the order of equal elements in topk, show as wrong too. It needs the package expecttest.
"""

import argparse
import logging
import random
import re
from collections import Counter

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import tenfold

UNCOMPARABLE = (
    "empty|rand|bernoulli|dropout|multinomial|^normal$|^normal\\.|uniform|log_normal|cauchy"
    "|exponential$|geometric|rrelu|fractional|lowrank|multi_head|sparse"
)


def outcome(op, samples, tolerance):
    """All samples go into one graph, since an export is slow."""
    leaves, spec = tree_flatten([(each.input, each.args, each.kwargs) for each in samples])
    tensors = {n: x for n, x in enumerate(leaves) if torch.is_tensor(x)}

    def function(*inputs):
        given = dict(enumerate(leaves)) | dict(zip(tensors, inputs, strict=True))
        calls = tree_unflatten(list(given.values()), spec)
        return [op.op(x, *args, **kwargs) for x, args, kwargs in calls], inputs

    def run(callee):
        return callee(*(x.clone() for x in tensors.values()))

    try:
        expected, graph = run(function), run(make_fx(function))
    except Exception:
        return "untraceable", ""
    torch.compiler.reset()
    try:
        found = run(torch.compile(graph, backend="tenfold", options={"engine": "reference"}))
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        kind = "wrong" if isinstance(cause, AssertionError) else "crashed"
        return "refused" if isinstance(cause, tenfold.Error) else kind, " ".join(str(cause).split())
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a regular expression for the ops' names")
    parser.add_argument("--dtype", default="float32", type=lambda name: getattr(torch, name))
    parser.add_argument("--samples", type=int, default=6, help="of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--refusals", action="store_true", help="print them too")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    counts, tolerance = Counter(), {2: 3e-2, 8: 1e-10}.get(args.dtype.to_real().itemsize, 2e-4)
    for op in op_db:
        if re.search(UNCOMPARABLE, op.full_name) or not re.search(args.k, op.full_name):
            continue
        if args.dtype not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(args.seed)
        samples = list(op.sample_inputs("cpu", args.dtype))
        random.Random(args.seed).shuffle(samples)
        with torch.no_grad():
            kind, message = outcome(op, samples[: args.samples], tolerance)
        counts[kind] += 1
        if message and (kind != "refused" or args.refusals):
            print(f"{op.full_name}: {kind}: {message[:200]}", flush=True)
    print(dict(counts))
    return bool(counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    raise SystemExit(main())
