"""Every failure that a user can cause."""

from collections.abc import Sequence


class Error(Exception):
    """A cause, the place where it arose, and notes that help to mend it."""

    def __init__(self, message: str, place: str = "", notes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.notes = list(notes)

    def __str__(self) -> str:
        head = f"{self.place}: {self.message}" if self.place else self.message
        return "\n".join([head, *(f"note: {note}" for note in self.notes)])


class ModelError(Error):
    """A model, its IR text or its weights are missing, damaged or invalid."""


class UnsupportedError(Error):
    """A valid model needs something that Tenfold does not have."""


class InputError(Error):
    """The inputs or options of a call do not suit the model."""


class BuildError(Error):
    """The C compiler or the file system failed."""
