import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenfold

PLUGIN = """
from __future__ import annotations

from tenfold.extend import converter, nn

class Shift(nn.Unary):
    name = "test.shift"
    by: float = {by}

    def reference(self, x):
        return x + self.by

    def scalar(self, x):
        return x + self.by

@converter("Shift", domain="test")
def shift(b, x):
    return b(Shift(x))
"""

MODEL = """
<ir_version: 10, opset_import: ["": 21, "test": 1]>
shift (float[n] x) => (float[n] y) { y = test.Shift(x) }
"""


def test_an_edit_reaches_the_next_compile(tmp_path):
    (model := tmp_path / "shift.onnxtxt").write_text(MODEL)
    for by in 1.0, 2.0:
        (plugin := tmp_path / "my plugin.py").write_text(PLUGIN.format(by=by))
        (y,) = tenfold.compile(model, plugins=[plugin]).run(None, {"x": np.float32([5])})
        assert y == 5 + by


def test_an_op_of_a_plugin_folds(cli):
    Path("shift.py").write_text(PLUGIN.format(by=1.0))
    Path("constant.mlir").write_text("""func.func @main() -> !nn.tensor<[], f32> {
      %x = nn.constant f32[5.0]
      %y = test.shift %x {by = 0.5}
      func.return %y : !nn.tensor<[], f32>
    }""")
    outcome = cli(
        "tenfold-opt constant.mlir --plugin shift.py -p fold-constants --verify-roundtrip"
    )
    assert "nn.constant f32[5.5]" in outcome.out


def test_an_entry_point(tmp_path):
    (tmp_path / "shifts.py").write_text(PLUGIN.format(by=1.0))
    (info := tmp_path / "shifts-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shifts\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tenfold.plugins]\nshifts = shifts\n")
    program = """if True:
        from tenfold.compiler.plugins import using
        from tenfold.tools.main import main
        from tenfold.support.stamps import recording
        with recording() as noted, using():
            pass
        print(*noted)
        main(["ops", "test.shift"])
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.startswith(f"{tmp_path / 'shifts.py'}\ntest.shift %input")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "broken.py:2:7: invalid syntax"),
        ("x = 1\nimport not_there\n", "broken.py:2:1: the plugin failed to load: ModuleNotFound"),
        ("\0", "null bytes"),
    ],
)
def test_a_broken_plugin(cli, source, message):
    Path("broken.py").write_text(source)
    outcome = cli("tenfold ops --plugin broken.py")
    assert outcome.status == 1
    assert message in outcome.err
    assert "None" not in outcome.err
