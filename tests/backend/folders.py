"""Builds and runs compiled folders as their users do."""

import os
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

from tenfold.compiler import driver
from tenfold.compiler.request import Request
from tenfold.runtime.code import Code
from tenfold.support import host
from tenfold.targets import get_target

STRICT = "-Wall -Wextra -Wpedantic -Werror"


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout[-1000:] + done.stderr)[:6000]
    return done.stdout


def export(source, folder, target="native", **options):
    driver.export(Request(source, {}, {}, target, "speed", ()), folder, **options)
    return folder


@dataclass(frozen=True)
class Toolchain:
    """A compiler, and how to run on this machine what it makes for a target."""

    target: str = "native"
    compiler: str = "cc"
    flags: str = ""

    def __str__(self):
        return " ".join(filter(None, (self.target, self.compiler, self.flags)))

    @property
    def is_cross(self):
        return not get_target(self.target).is_for_this_machine()

    @property
    def command(self):
        need(self.compiler)
        if not self.is_cross:
            return self.compiler
        triple = {"arm": "aarch64-linux-gnu", "x86": "x86_64-linux-gnu"}[
            get_target(self.target).family
        ]
        need(f"{triple}-gcc")
        return f"clang --target={triple}" if self.compiler == "clang" else f"{triple}-gcc"

    @property
    def launcher(self):
        target = get_target(self.target)
        if self.is_cross and target.family == "arm":
            need("qemu-aarch64")
            return ["qemu-aarch64", "-cpu", "max"]
        if not host.native_macros(host.c_compiler()).issuperset(target.macros):
            pytest.skip(f"this processor cannot run {target.name}")
        # The sanitizers of older compilers cannot cope with newer kernels' random addresses.
        return ["setarch", "-R"] if "-fsanitize" in self.flags and shutil.which("setarch") else []

    def make(self, folder):
        need("make")
        if "-fsanitize" in self.flags:
            probe = [*self.command.split(), *self.flags.split(), "-xc", "-", "-o", folder / "probe"]
            if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
                pytest.skip(f"{self.compiler} lacks the libraries for {self.flags}")
        settings = [f"CC={self.command}", f"CFLAGS={STRICT} {self.flags}"]
        call(
            "make", f"-j{host.cores()}", *settings, *["LDFLAGS=-static"] * self.is_cross, cwd=folder
        )
        return folder

    def attempt(self, folder, feeds, threads=1, weights="model.weights", program="./model_run"):
        signature = Code.read(folder).signature
        for number, port in enumerate(signature.inputs):
            if port.name in feeds:
                np.save(folder / f"in{number}.npy", feeds[port.name])
        files = [f"in{number}.npy" for number in range(len(signature.inputs))]
        files += [f"out{number}.npy" for number in range(len(signature.outputs))]
        return subprocess.run(
            [*self.launcher, program, weights, *files],
            cwd=folder,
            env=os.environ | {"TENFOLD_THREADS": str(threads)},
            capture_output=True,
            errors="replace",
        )

    def run(self, folder, feeds, **options):
        done = self.attempt(folder, feeds, **options)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr[:4000]
        ports = enumerate(Code.read(folder).signature.outputs)
        return [np.load(folder / f"out{number}.npy").view(port.dtype) for number, port in ports]


MEMORY_SANITIZERS = "-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
THREAD_SANITIZER = "-g -fsanitize=thread"
