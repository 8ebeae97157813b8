"""The comments by which a test states the diagnostics that it expects."""

import re
from collections.abc import Sequence

from tenfold.tools.diagnostics import Diagnostic

_EXPECTATION = re.compile(r"//\s*expected-(error|remark)\s*(?:@([-+]\d+|below|above))?\s*{{(.*)}}")


def expects_diagnostics(text: str) -> bool:
    return _EXPECTATION.search(text) is not None


def compare(text: str, name: str, first_line: int, seen: Sequence[Diagnostic]) -> list[Diagnostic]:
    """How `seen` departs from the `// expected-error @below {{...}}` comments of `text`."""
    lines = text.split("\n")
    code = [
        i for i, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("//")
    ]
    unexpected, unmet = list(seen), list[Diagnostic]()
    for index, line in enumerate(lines):
        if not (expected := _EXPECTATION.search(line)):
            continue
        severity, offset, part = expected.groups()
        if offset == "below":
            target = min((i for i in code if i > index), default=index)
        elif offset == "above":
            target = max((i for i in code if i < index), default=index)
        else:
            target = index + int(offset or 0)
        for found in unexpected:
            here = found.line in (None, first_line + target)
            if here and found.severity == severity and part in found.message:
                unexpected.remove(found)
                break
        else:
            place = f"{name}:{first_line + index}:{expected.start() + 1}"
            unmet.append(Diagnostic("error", f"the expected {severity} did not occur", place))
    return unmet + [
        Diagnostic("error", f"unexpected error: {found.message}", found.place)
        for found in unexpected
        if found.severity == "error"
    ]
