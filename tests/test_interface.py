"""The names that the user docs show, which keep working. A break needs its step in CHANGELOG.md."""

import argparse
import dataclasses
import inspect
import re
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import tenfold
from tenfold.backend.templates import support_file
from tenfold.extend import (
    Backend,
    CallBuilder,
    Facts,
    KernelBuilder,
    NodeBuilder,
    Schedule,
    Target,
    Tile,
    nn,
    scalar,
)
from tenfold.ir.signature import Port
from tenfold.runtime.profiling import Timing
from tenfold.tools import main, opt

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
SHOWN = "\n".join(page.read_text("utf-8") for page in PAGES)


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    listed = takewhile(lambda p: (function.__name__, p.name) != ("gemm", "prefetch"), listed)
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in listed]))


OFFERED = {
    Schedule: "check cost emit flops reuse expect expect_f32 expect_tile best_tile"
    " candidates scaled tiles_for",
    KernelBuilder: "load reduce choose index finish nest parallel_for loop when let indices"
    " scratch private panels gemm",
    Backend: "takes emit prepare at merges source setup teardown compile_flags link_flags",
    CallBuilder: "matches inputs outputs pointer constant size setup run teardown",
    Facts: "require unify broadcast proves same simplify bounds",
    NodeBuilder: "constant add sub mul div reshape transpose cast opset wants axis array ints sizes"
    " require expect refuse insert",
    scalar: "exp log sqrt tanh erf sigmoid sin cos floor ceil rint is_nan apply maximum minimum"
    " clamp where constant size",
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
            owner = kind.__name__.rpartition(".")[2]
            yield f"{owner}.{name}{parameters(x) if callable(x) else ''}"
    shown = set(re.findall(r"\bnn\.(\w+)", SHOWN))
    yield from (f"tenfold.extend.nn.{name}" for name in sorted(shown & {*nn.__all__}))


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


BLANK = {"target": "", "ports": "", "declarations": ""}


def interface():
    return [
        *python(),
        *commands(main.argument_parser()),
        *commands(opt.argument_parser()),
        *c_declarations("tenfold.h"),
        *c_declarations("model.h"),
        *(line for line in c_declarations("runtime.h") if line.endswith("} tenfold_call;")),
        *c_declarations("stream.h"),
        *c_declarations("device.h"),
        *c_declarations("device_stream.h"),
        *(f"tenfold.onnxruntime.{name}" for name in import_module("tenfold.onnxruntime").__all__),
    ]


def test_the_public_interface():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_the_docs_show_every_name_that_is_pinned():
    names = [*import_module("tenfold.extend").__all__, *" ".join(OFFERED.values()).split()]
    assert [name for name in names if not re.search(rf"\b{name}\b", SHOWN)] == []
