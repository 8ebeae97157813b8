"""What a release promises. No line of interface.txt may be removed.

A line changes only by gaining an optional keyword, a last status, or a field at the end of
`tenfold_options`.
"""

import argparse
import dataclasses
import inspect
import re
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import tenfold
from tenfold.backend.templates import support_file
from tenfold.extend import Backend, CallBuilder, KernelBuilder, Schedule, Target, Tile
from tenfold.ir.signature import Port
from tenfold.runtime.profiling import Timing
from tenfold.tools import main, opt


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    listed = takewhile(lambda p: (function.__name__, p.name) != ("gemm", "prefetch"), listed)
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in listed]))


OFFERED = {
    Schedule: "check cost emit flops reuse expect expect_f32 expect_tile best_tile",
    KernelBuilder: "load reduce choose index finish nest parallel_for loop when let indices"
    " scratch private panels gemm",
    Backend: "takes emit prepare at merges source setup teardown compile_flags link_flags",
    CallBuilder: "matches inputs outputs pointer constant size setup run teardown",
}
"""What the docs offer to plugins. Other methods, and the last arguments of gemm, are internal."""


def python():
    for name in sorted(tenfold.__all__):
        if inspect.isfunction(x := getattr(tenfold, name)):
            yield f"tenfold.{name}{parameters(x)}"
        else:
            yield f"class tenfold.{name}({x.__base__.__name__})"
    yield f"tenfold.Decoder{parameters(tenfold.Decoder)}"
    for kind in tenfold.Model, tenfold.Stream, tenfold.Decoder:
        for name, x in vars(kind).items():
            if not name.startswith("_"):
                yield f"{kind.__name__}.{name}{parameters(x) if callable(x) else ''}"
    for kind in Port, Timing, Target, Tile:
        yield f"{kind.__name__}: {' '.join(field.name for field in dataclasses.fields(kind))}"
    for module in "tenfold.extend", "tenfold.testing", "tenfold.onnx_backend":
        yield from (f"{module}.{name}" for name in import_module(module).__all__)
    for kind, names in OFFERED.items():
        for name in names.split():
            x = (
                getattr(kind, name, None)
                if name in inspect.get_annotations(kind)
                else getattr(kind, name)
            )
            yield f"{kind.__name__}.{name}{parameters(x) if callable(x) else ''}"
    yield from (f"tenfold.extend.nn.{name}" for name in import_module("tenfold.extend").nn.__all__)


def commands(parser):
    flags = [flag for action in parser._actions for flag in action.option_strings]
    yield from (f"{parser.prog} {flag}" for flag in flags if flag not in ("-h", "--help"))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def c_declarations(header):
    text = re.sub(r"(?s)/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", support_file(header, **BLANK))
    yield from re.findall(r"(?m)^#define \w+ \S+", text)
    text = " ".join(re.sub(r"(?m)^#.*", "", text).split())
    yield from map(str.strip, re.findall(r"(?:[^;{]|\{.*?\})+;", text))


BLANK = {"target": "", "ports": ""}


def interface():
    return [
        *python(),
        *commands(main.argument_parser()),
        *commands(opt.argument_parser()),
        *c_declarations("tenfold.h"),
        *c_declarations("model.h"),
        *(line for line in c_declarations("runtime.h") if line.endswith("} tenfold_call;")),
        *c_declarations("stream.h"),
        *(f"tenfold.onnxruntime.{name}" for name in import_module("tenfold.onnxruntime").__all__),
    ]


def test_the_public_interface():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()
