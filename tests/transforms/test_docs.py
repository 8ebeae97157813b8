"""docs/passes.md shows what the passes really print.

An example is a block whose first line is `// -p PASSES`, and the block after it, in which `...`
stands for any text. The latter leaves out the lines around the function and the results' types.
"""

import doctest
import re
from pathlib import Path

import pytest

from tenfold.dialects import text
from tenfold.tools.passes import PASSES, parse_passes

PAGE = (Path(__file__).parents[2] / "docs" / "passes.md").read_text()
EXAMPLES = re.findall(r"```mlir\n// -p ([^\n]+)\n(.*?)```\s*```mlir\n(.*?)```", PAGE, re.DOTALL)


def output(pipeline, source):
    module = text.parse_module(source)
    text.verify_module(module)
    for step in parse_passes(pipeline):
        step.apply(text.new_context(), module)
    printed = re.sub(r" ?: !nn\.tensor<.*?>", "", text.print_module(module))
    return "\n".join(line for line in printed.splitlines()[1:-1] if "func.func" not in line)


@pytest.mark.parametrize(("pipeline", "source", "shown"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_example(pipeline, source, shown):
    actual = output(pipeline, source)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown + "}", actual, flags), actual


def test_every_pass_is_described():
    assert {name for name in PASSES if f"`{name}`" not in PAGE} == set()
