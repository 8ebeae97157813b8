"""Builds and runs compiled folders as their users do."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from tenfold.compiler import driver
from tenfold.compiler.request import Options, Request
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
    driver.export(Request(source, options=Options(target)), folder, **options)
    return folder


COMPILERS = "gcc", "clang-19", "zig"
"""Those that every target is tried with."""


def runs_here(target):
    """Whether this very processor has its instructions."""
    is_ours = target.architecture in (None, host.architecture())
    return is_ours and host.native_macros(host.c_compiler()).issuperset(target.macros)


@dataclass(frozen=True)
class Toolchain:
    """A compiler, and how to run on this machine what it makes for a target."""

    target: str = "native"
    compiler: str = "cc"
    flags: str = ""
    system: str = "linux-gnu"

    def __str__(self):
        system = self.system * (self.system != "linux-gnu")
        return " ".join(filter(None, (self.target, self.compiler, self.flags, system)))

    @property
    def architecture(self):
        return get_target(self.target).architecture or host.architecture()

    @property
    def is_cross(self):
        return self.architecture != host.architecture()

    @property
    def command(self):
        if self.architecture == "wasm32" and (self.compiler, self.system) != ("zig", "wasi"):
            pytest.skip("WebAssembly is built with zig, for WASI")
        if self.compiler == "zig":
            pytest.importorskip("ziglang")
            is_ours = self.system == "linux-gnu" and not self.is_cross
            triple = [] if is_ours else ["-target", f"{self.architecture}-{self.system}"]
            return " ".join([sys.executable, "-m", "ziglang", "cc", *triple])
        need(self.compiler)
        if not self.is_cross:
            return self.compiler
        need(f"{(triple := f'{self.architecture}-linux-gnu')}-gcc")
        return f"{self.compiler} --target={triple}" if "clang" in self.compiler else f"{triple}-gcc"

    @property
    def can_run(self):
        """QEMU has every target's instructions but for AVX-512 and AVX-VNNI."""
        target = get_target(self.target)
        is_emulated = not {"__AVX512F__", "__AVXVNNI__"} & set(target.macros)
        return self.system == "wasi" or (
            self.system == "linux-gnu" and (runs_here(target) or is_emulated)
        )

    @property
    def launcher(self):
        if not self.can_run:
            pytest.skip(f"this processor cannot run {self.target}")
        if self.system == "wasi":
            need("node")
            # With fast calls, node 20 crashes when it collects garbage inside a call of WASI.
            return [
                "node",
                "--no-warnings",
                "--no-turbo-fast-api-calls",
                Path(__file__).with_name("wasi.mjs"),
            ]
        if not runs_here(get_target(self.target)):
            need(emulator := f"qemu-{self.architecture}")
            return [emulator, "-cpu", "max"]
        # The sanitizers of older compilers cannot cope with newer kernels' random addresses.
        return ["setarch", "-R"] if "-fsanitize" in self.flags and shutil.which("setarch") else []

    def make(self, folder):
        need("make")
        if "-fsanitize" in self.flags:
            probe = [*self.command.split(), *self.flags.split(), "-xc", "-", "-o", folder / "probe"]
            if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
                pytest.skip(f"{self.compiler} lacks the libraries for {self.flags}")
        settings = [f"CC={self.command}", f"CFLAGS={STRICT} {self.flags}"]
        settings += ["LDFLAGS=-static"] * (self.is_cross and self.system == "linux-gnu")
        settings += [f"AR={sys.executable} -m ziglang ar"] * (self.system != "linux-gnu")
        if self.compiler == "zig" and self.is_cross and self.system == "linux-gnu":
            # To link, zig would spend minutes on building a C library.
            call("make", "libmodel.a", *settings, cwd=folder)
            return replace(self, compiler="gcc").make(folder)
        call("make", f"-j{host.cores()}", *settings, cwd=folder)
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
