"""Every failure that a user can cause, and how its text is shown."""

import re
from collections.abc import Sequence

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


class BuildError(Error):
    """The C compiler or the file system failed."""


class LibraryError(Error):
    """The library of a back end reported a failure during a run. The model may be run again."""


class NeedsValues(UnsupportedError):
    """The values of these inputs decide a rank or a scale, so they are needed when compiling.

    `inputs` includes those that were already given. Another attempt may ask for more.
    """

    def __init__(self, inputs: list[str], place: str = "") -> None:
        names = ", ".join(f"'{name}'" for name in inputs)
        note = "make them constants of the model, or run it from Python, which fixes them then"
        super().__init__(f"the values of {names} must be known when compiling", place, [note])
        self.inputs, self.args = inputs, (inputs,)


class NeedsRanks(UnsupportedError):
    """These inputs declare no shape."""

    def __init__(self, inputs: list[str]) -> None:
        names = ", ".join(f"'{name}'" for name in inputs)
        note = f"give it as in --shape {inputs[0]}=batch,3, or run the model from Python"
        super().__init__(f"the rank of {names} must be known when compiling", notes=[note])
        self.inputs, self.args = inputs, (inputs,)


def choice_tag(number: int) -> str:
    """Marks the reason of a guard whose failure calls for compiling another case of the model."""
    return f"(choice {number})"


def failed_choice(error: Error) -> int | None:
    found = re.search(r"\(choice (\d+)\)$", error.message)
    return int(found[1]) if found else None
