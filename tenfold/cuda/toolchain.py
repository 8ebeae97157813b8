"""Builds the device's code with NVRTC, for the C compiler to put into the model's library."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tenfold.backend import toolchain
from tenfold.errors import BuildError
from tenfold.runtime.code import Code
from tenfold.runtime.manifest import encoded
from tenfold.support import host

if TYPE_CHECKING:
    from tenfold.runtime.devices import Device

FORMS = "cubin", "ptx"
"""A cubin starts at once. A driver builds PTX for a GPU that the cubin does not suit."""
HEADERS = "kernels.cuh", "pipelines.cuh"
"""The second includes the first."""


def flags_for(arch: str) -> list[str]:
    """The options of NVRTC and nvcc alike. Only what is written as a multiply-add may be fused."""
    return [f"--gpu-architecture=sm_{arch}", "--std=c++17", "--fmad=false"]


def setting(target: str) -> object:
    return None


def resolved(target: str, device: int | None) -> str:
    if target != "cuda":
        return target
    from tenfold.cuda.targets import detected

    return detected(device).name


def device(number: int | None) -> Device:
    from tenfold.cuda import driver
    from tenfold.cuda.memory import GpuMemory

    return GpuMemory(driver.gpu(number))


def compile_kernels(code: Code) -> dict[str, bytes]:
    """Both forms of each .cu file, whose name holds its architecture."""
    from concurrent.futures import ThreadPoolExecutor

    from tenfold.support.progress import progress

    names = sorted(
        (n for n in code.sources if n.endswith(".cu")), key=lambda n: -len(code.files[n])
    )
    executor, images = ThreadPoolExecutor(host.cores()), dict[str, bytes]()
    try:
        with progress() as show:
            for number, built in enumerate(executor.map(partial(_compile, code), names), 1):
                images |= built
                show(f"compiled {number} of {len(names)} CUDA files")
        return images
    finally:
        executor.shutdown(cancel_futures=True)


build = partial(toolchain.build, device=compile_kernels)
load = partial(toolchain.load, device=compile_kernels)


def _nvrtc() -> Any:
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # This finds the library itself.
    except (ImportError, RuntimeError) as error:
        notes = ["in Tenfold's folder, run: pip install '.[cuda]'"]
        raise BuildError(
            "building for a GPU needs NVRTC, which was not found", notes=notes
        ) from error
    return nvrtc


def _compile(code: Code, name: str) -> dict[str, bytes]:
    nvrtc, stem = _nvrtc(), name.removesuffix(".cu")
    headers = {n.encode(): encoded(text) for n, text in code.sources.items() if n.endswith(".cuh")}
    # NVRTC's own cache would start the driver, after which the process could not fork.
    options = [flag.encode() for flag in (*flags_for(stem.split("_")[1][2:]), "--no-cache")]
    _, program = nvrtc.nvrtcCreateProgram(
        encoded(code.files[name]), name.encode(), len(headers), [*headers.values()], [*headers]
    )

    def output(what: str) -> bytes:
        contents = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, contents)
        return bytes(contents)

    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise BuildError("the CUDA compiler NVRTC failed", notes=toolchain.causes(log))
        return {f"{stem}.{form}": output(form.upper()) for form in FORMS}
    finally:
        nvrtc.nvrtcDestroyProgram(program)
