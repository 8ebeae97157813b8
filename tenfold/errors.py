"""Every failure that a user can cause, and how its text is shown."""

import re
from collections.abc import Sequence
from typing import Literal

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With all that a terminal might obey escaped, but for tabs and the ends of lines.

    The escapes are JSON's, so a string in JSON or in IR keeps its meaning.
    """
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def as_lines(*parts: str) -> str:
    """Starts a line with each part, and with nothing inside one, such as a name from a model."""
    return "\n".join(printable(part).replace("\n", "\n  ") for part in parts)


class Error(Exception):
    """A cause, the place where it arose, and notes that help to mend it."""

    def __init__(self, message: str, place: str = "", notes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.notes = list(notes)

    def __str__(self) -> str:
        head = f"{self.place}: {self.message}" if self.place else self.message
        return as_lines(head, *(f"note: {note}" for note in self.notes))


class ModelError(Error):
    """A model, its IR text or its weights are missing, damaged or invalid."""


class UnsupportedError(Error):
    """A valid model needs something that Tenfold does not have."""


class InputError(Error):
    """The inputs or options of a call do not suit the model."""

    choice: int = 0
    """If a guard failed that holds the model to one of two cases: the number of that choice."""


class BuildError(Error):
    """A compiler or the file system failed."""


class LibraryError(Error):
    """The library of a back end reported a failure during a run. The model may be run again."""


class DeviceError(Error):
    """A GPU has too little memory, or its driver reported a failure."""


class NeedsInputs(UnsupportedError):
    """The values of these inputs decide a rank or a scale, or they declare no rank themselves.

    Another attempt at compiling, with what they need, may ask for more.
    """

    def __init__(self, what: Literal["values", "rank"], inputs: list[str]) -> None:
        self.what, self.inputs = what, inputs
        self.subject = f"the {what} of " + ", ".join(f"'{name}'" for name in inputs)
        remedy = f"give it as in --shape {inputs[0]}=batch,3, or run the model from Python"
        if what == "values":
            remedy = (
                "make them constants of the model, or run it from Python, which fixes them then"
            )
        super().__init__(f"{self.subject} must be known when compiling", notes=[remedy])
        self.args = what, inputs
