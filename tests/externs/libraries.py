"""What the tests of the example back ends share."""

import subprocess
from pathlib import Path

import pytest

import tenfold
from tenfold.compiler import plugins
from tenfold.dialects import nn
from tenfold.dialects.text import new_context, verify_module
from tenfold.interpreters import reference
from tenfold.tools.passes import parse_passes
from tenfold.transforms.record import recording
from tests.backend.folders import need

ROOT = Path(__file__).parents[2]
HEADERS = {"onednn": "dnnl.h", "xnnpack": "xnnpack.h"}


def plugin(name):
    need("cc")
    probe = f"#include <{HEADERS[name]}>".encode()
    if subprocess.run(["cc", "-E", "-xc", "-"], input=probe, capture_output=True).returncode:
        pytest.skip(f"{HEADERS[name]} is not installed")
    return ROOT / "examples" / "backends" / f"{name}.py"


def partitioned(module, name):
    """The calls, the ops that stay behind, and the back end's reasons for those."""
    module = module.clone()
    with plugins.using([plugin(name)]), recording() as record:
        for step in parse_passes(f"optimize,{name}"):
            step.apply(new_context(), module)
    verify_module(module)
    ops = [op for op in module.body.block.first_op.body.ops if op.operands and op.results]
    calls = [op for op in ops if isinstance(op, nn.Extern)]
    reasons = [r.message.partition(": ")[2] for r in record.remarks if "does not go" in r.message]
    return calls, [op.name for op in ops if op not in calls], reasons


def runs(graph, module, name, cases, **options):
    """For each set of sizes, what the back end and what the reference give."""
    model = tenfold.compile(module, plugins=[plugin(name)], **options)
    for sizes in cases:
        feeds = graph.feeds(sizes)
        yield model.run(None, named(feeds)), reference.run(module, feeds)


def named(feeds):
    return {f"x{i}": feed for i, feed in enumerate(feeds)}
