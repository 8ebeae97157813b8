"""Imports point one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import tenfold
from tenfold.cpu.builders import CpuBuilder, KernelBuilder
from tenfold.cpu.targets.target import Target
from tenfold.lowering.builders.kernel import BaseKernelBuilder
from tenfold.targets import KINDS, BaseTarget

ROOT = Path(tenfold.__file__).parent

LAYERS = [
    "errors",
    "support shapes",
    "ir targets",
    "dialects runtime",
    "frontend transforms",
    "backend interpreters linalg",
    "lowering",
    "cpu cuda",
    "compiler extend",
    "generation",
    "__init__",
    "onnx_backend onnxruntime tools",
    "testing",
    "__main__",
]
"""Each part may import those of the lines above its own."""
HEIGHT = {part: height for height, line in enumerate(LAYERS) for part in line.split()}
SHARED = "lowering", "backend", "transforms", "compiler", "runtime", "generation"

FILES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imported_modules(file)) for module, file in FILES.items()}


def part_of(module):
    return [*module.split("."), "__init__"][1]


def test_imports_point_down_the_layers():
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others & FILES.keys()
        if part_of(other) != part_of(module) and HEIGHT[part_of(other)] >= HEIGHT[part_of(module)]
    ]
    assert upward == []


def test_no_files_import_each_other_in_a_circle():
    order = list(TopologicalSorter(IMPORTS).static_order())  # Its CycleError lists the circle.
    assert FILES.keys() <= set(order)


def test_only_a_machines_own_folder_and_the_public_names_import_it():
    importers = {
        part_of(module)
        for module, others in IMPORTS.items()
        if any(
            part_of(other) in KINDS and part_of(other) != part_of(module)
            for other in others & FILES.keys()
        )
    }
    assert importers <= {"extend", "tools"}


def test_the_shared_steps_know_nothing_of_a_cpu():
    def public(kind):
        return {
            name for name in [*vars(kind), *vars(kind).get("__annotations__", ())] if name[0] != "_"
        }

    hardware = public(Target) - public(BaseTarget)
    helpers = (
        (public(CpuBuilder) | public(KernelBuilder)) - set(dir(BaseKernelBuilder)) - {"target"}
    )
    assert hardware >= {"lanes", "registers", "l2"} and helpers >= {"parallel_for", "private"}
    found = []
    for module, file in FILES.items():
        for node in (
            ast.walk(ast.parse(file.read_text("utf-8"))) if part_of(module) in SHARED else ()
        ):
            if isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value).rpartition(".")[2]
                is_telling = node.attr in ("l1", "l2", "l3", "registers", "adders", "parallel_for")
                known = {"target": hardware, "b": helpers, "code": helpers}.get(owner, ())
                if is_telling or node.attr in known:
                    found.append(f"{module} reads {ast.unparse(node)}")
    assert found == []


def test_the_runtime_needs_neither_xdsl_nor_onnx():
    reached, pending = set(), [module for module in FILES if part_of(module) == "runtime"]
    while pending:
        reached.add(module := pending.pop())
        pending += IMPORTS.get(module, set()) - reached
    assert "tenfold.shapes.dims" in reached
    assert {module for module in reached if module.split(".")[0] in ("xdsl", "onnx")} == set()


def test_only_targets_name_instruction_sets():
    named = [
        module
        for module, file in FILES.items()
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in ("vnni", "avx2", "sdot")
    ]
    assert [module for module in named if not module.startswith("tenfold.cpu.targets")] == []
