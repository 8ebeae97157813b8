"""Tenfold works with the oldest version of each dependency that pyproject.toml allows."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
INSTALLED = [*PROJECT["dependencies"], *EXTRAS["testing"], *EXTRAS["examples"], *EXTRAS["text"]]

TESTS = [
    "tests/frontend/test_files.py",
    "tests/generation/test_text.py",
    "tests/testing",
    "tests/tools/test_commands.py",
    "tests/test_examples.py",
]


def oldest(text):
    requirement = Requirement(text)
    (version,) = (each.version for each in requirement.specifier if each.operator in (">=", "=="))
    return f"{requirement.name}=={version}"


def test_every_lower_bound_is_a_version_that_is_tested():
    others = {text for extra in EXTRAS.values() for text in extra} - set(INSTALLED)
    pinned = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    assert all(map(oldest, INSTALLED)) and set(map(oldest, others)) <= set(pinned)


@pytest.mark.slow
def test_with_the_oldest_dependencies(tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *map(oldest, INSTALLED), "pytest", "onnxruntime", "-e", ROOT], check=True)
    chosen = "not slow or test_demo or test_sentence_search"
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *TESTS]
    path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, check=True)
