"""onnxruntime's exceptions. Each is one of Tenfold's too."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from tenfold import errors
from tenfold.errors import Error, InputError, ModelError, UnsupportedError


class Fail(Error):
    """What no other class stands for."""


class InvalidArgument(InputError): ...


class NoSuchFile(ModelError): ...


class InvalidProtobuf(ModelError): ...


class InvalidGraph(ModelError): ...


class NotImplemented(UnsupportedError): ...


class EPFail(errors.DeviceError): ...


class RuntimeException(Error): ...


class MissingInputs(InvalidArgument, ValueError):
    """onnxruntime raises a plain ValueError for them."""


class RunFailed(Fail, InvalidArgument, RuntimeException):
    """A node could not run on its inputs. Which of the three onnxruntime raises depends on the op."""


class Missing(UnsupportedError, AttributeError):
    """Programs that test for a name with `hasattr` find that it is not there."""

    def __init__(self, name: str) -> None:
        super().__init__(f"tenfold.onnxruntime does not have {name}")


class Partial:
    """The base of the classes that have less than onnxruntime's."""

    def __getattr__(self, name: str) -> Any:
        raise Missing(f"{type(self).__name__}.{name}")


CLASSES = Fail, InvalidArgument, NoSuchFile, InvalidProtobuf, InvalidGraph, NotImplemented, EPFail, RuntimeException  # fmt: skip
_TWINS: dict[type[Error], type[Error]] = {
    InputError: InvalidArgument,
    ModelError: InvalidGraph,
    UnsupportedError: NotImplemented,
    errors.DeviceError: EPFail,
    errors.BuildError: type("Fail", (Fail, errors.BuildError), {"__module__": __name__}),
    errors.LibraryError: type("Fail", (Fail, errors.LibraryError), {"__module__": __name__}),
}


def twin_of(error: Error, kind: type[Error] | None = None) -> Error:
    """The same error as one of onnxruntime's, by default the one that its class stands for."""
    if isinstance(error, CLASSES):
        return error
    kind = kind or next((new for old, new in _TWINS.items() if isinstance(error, old)), Fail)
    return kind(error.message, error.place, error.notes)


@contextmanager
def translated() -> Generator[None]:
    try:
        yield
    except Error as error:
        raise twin_of(error) from None
