"""Writes the generated part of docs/onnx.md: python -m tests.conformance.coverage"""

from pathlib import Path

from onnx import defs

from tenfold.frontend.registry import CONVERTERS, MICROSOFT, ML, find_converter
from tenfold.frontend.schemas import NEWEST_OPSET
from tenfold.frontend.supported import is_supported
from tests.conformance.expected import EXPECTED

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
MARKER = "<!-- The rest is generated: python -m tests.conformance.coverage -->\n"
OLDEST_OPSET = 7


def _ops():
    """Each standard op's first version that is not older than the oldest opset."""
    first = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= NEWEST_OPSET:
            first[schema.name] = min(schema.since_version, first.get(schema.name, NEWEST_OPSET))
    return {op: max(version, OLDEST_OPSET) for op, version in sorted(first.items())}


def tables():
    groups = {"A converter": [], "The standard's function body": [], "Refused": []}
    converted, expanded, refused = groups.values()
    for op, first in _ops().items():
        opsets = [n for n in range(first, NEWEST_OPSET + 1) if is_supported("", op, n)]
        group = (
            converted if find_converter("", op, NEWEST_OPSET) else expanded if opsets else refused
        )
        group.append(f"{op} (from opset {opsets[0]})" if opsets and opsets[0] != first else op)
    for domain in ML, MICROSOFT:
        groups[f"A converter, for `{domain}`"] = sorted(
            name.partition("::")[2] for name in CONVERTERS if name.startswith(f"{domain}::")
        )
    lines = ["", "## Ops", "", "| Imported by | Count | Ops |", "|---|---|---|"]
    lines += [f"| {title} | {len(ops)} | {', '.join(ops)} |" for title, ops in groups.items()]
    lines += [
        "",
        "## Node tests that do not pass",
        "",
        "| Tests | Outcome | Reason |",
        "|---|---|---|",
    ]
    for pattern, (outcome, reason) in EXPECTED.items():
        escaped = pattern.replace("|", r"\|")
        lines.append(f"| `{escaped}` | {outcome} | {reason} |")
    return "\n".join(lines) + "\n"


def page():
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
