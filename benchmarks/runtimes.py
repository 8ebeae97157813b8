"""Each runtime in a process of its own, which is frozen whenever it is not its turn.

An idle runtime's threads spin for a while, and would take cores from the one being timed.
"""

import multiprocessing
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from benchmarks.cases import Array, Feeds

Run = Callable[[Feeds], Sequence[Array]]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def open_tenfold(path: Path, threads: int, optimize: str = "speed", **options: str) -> Run:
    import tenfold

    model = tenfold.compile(path, threads=threads, optimize=optimize, **options)
    return lambda feeds: model.run(None, feeds)


def open_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(path: Path, threads: int, in_f32: bool = True) -> Run:
    """Left to its defaults, it uses bfloat16 where the processor has that."""
    sys.modules["openvino_telemetry"] = None  # Its import then fails, and OpenVINO sends nothing.
    import openvino

    config = {
        **({"INFERENCE_PRECISION_HINT": "f32"} if in_f32 else {}),
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Otherwise two hardware threads of one core count as one, unlike in the other runtimes.
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


OPENERS = {"tenfold": open_tenfold, "onnxruntime": open_onnxruntime, "openvino": open_openvino}
PEERS = "onnxruntime", "openvino"
ROUNDING = {
    "half": partial(open_tenfold, precision="half"),
    "int8": partial(open_tenfold, precision="int8"),
    "openvino-default": partial(open_openvino, in_f32=False),
}


class Failure(Exception):
    """A runtime refused a model, crashed on it, or gave a wrong answer."""


def peak_memory() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


class _Session:
    """What a worker's process does on request."""

    peak_memory = staticmethod(peak_memory)

    def __init__(self, runtime: str) -> None:
        self.opener = (OPENERS | ROUNDING)[runtime]
        self.model: Run | None = None
        self.feeds: Feeds = {}

    def open(self, *args: Any) -> None:
        self.model = None  # Its memory and threads go before the next model's come.
        self.model = self.opener(*args)

    def run(self, feeds: Feeds) -> Sequence[Array]:
        self.feeds = feeds
        return self.model(feeds)

    def time(self, seconds: float) -> list[float]:
        """Times calls on the last feeds, after a while to wake the threads and fill the caches."""
        self._calls(seconds / 5)
        return self._calls(seconds * 4 / 5)

    def _calls(self, seconds: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            self.model(self.feeds)
            times.append(time.perf_counter() - start)
        return times


def _serve(kind: type, runtime: str, connection: Connection) -> None:
    session = kind(runtime)
    while True:
        method, args = connection.recv()
        try:
            connection.send(getattr(session, method)(*args))
        except Exception as error:
            connection.send(Failure(f"{type(error).__name__}: {error}"))


class Worker:
    def __init__(self, runtime: str, session: type = _Session) -> None:
        self.runtime, self._session = runtime, session
        self._process: Any = None

    def __call__(self, method: str, *args: Any) -> Any:
        """Calls a method of the session in the worker's process."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(self._session, self.runtime, theirs)
            )
            self._process.start()
            theirs.close()
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._connection.send((method, args))
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self.__exit__()
            raise Failure("the process crashed") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        if isinstance(answer, Failure):
            raise answer
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None
