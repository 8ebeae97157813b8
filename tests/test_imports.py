"""Imports point one way, those inside functions too."""

import ast
from pathlib import Path

import tenfold

ROOT = Path(tenfold.__file__).parent

LAYERS = [
    "errors",
    "support shapes",
    "ir targets",
    "dialects",
    "runtime frontend transforms",
    "backend interpreters linalg lowering",
    "compiler extend",
    "__init__",
    "onnx_backend testing tools",
    "__main__",
]
"""Each part may import those of the lines above its own."""
HEIGHT = {part: height for height, line in enumerate(LAYERS) for part in line.split()}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "tenfold":
                    yield part if part in HEIGHT else "__init__"


def test_imports_point_one_way():
    upward = [
        f"{file.relative_to(ROOT)} imports {part}"
        for file in ROOT.rglob("*.py")
        for own in [file.relative_to(ROOT).parts[0].removesuffix(".py")]
        for part in imported_parts(file)
        if part != own and HEIGHT[part] >= HEIGHT[own]
    ]
    assert upward == []
