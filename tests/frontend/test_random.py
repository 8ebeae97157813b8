"""Random ops follow their own seed, or else that of the run."""

import os
import subprocess

import numpy as np
import pytest

import tenfold
from tenfold.dialects.text import parse_module, print_module
from tenfold.frontend.sources import load_module
from tenfold.lowering.lower import Lower
from tenfold.testing import check_engines, check_pass
from tenfold.transforms.optimize import Optimize
from tests.frontend.models import model

DRAWS = """() => (seeded, y) <int64 trips = {3}, int64[1] flat = {-1}, float[0] none = {}> {
    seeded = RandomUniform <shape = [4], seed = 1.0> ()
    first = RandomUniform <shape = [4]> ()
    twin = RandomUniform <shape = [4]> ()
    rows = Loop (trips, "") <body = step (int64 i, bool c) => (bool c, float[4] r) {
        r = RandomUniform <shape = [4]> ()
    }>
    stacked = Reshape (rows, flat)
    grown = Loop (trips, "", none) <body = grow (int64 j, bool d, float[?] v) => (bool d, float[?] w) {
        s = RandomUniform <shape = [4]> ()
        w = Concat <axis = 0> (v, s)
    }>
    y = Concat <axis = 0> (first, twin, stacked, grown)
}"""


@pytest.mark.parametrize("engine", ["reference", "loop", "c"])
def test_each_run_op_and_iteration_draws_anew_unless_seeded(engine):
    compiled = tenfold.compile(model(DRAWS), engine=engine)
    reference = tenfold.compile(model(DRAWS), engine="reference")
    (seeded, y), (again, other) = compiled.run(None, {}), compiled.run(None, {})
    assert (seeded == again).all() and (y != other).sum() > 24
    draws = []
    for seed in 0, 1, 2, 2**63, 2**64 - 1:
        draws.append(compiled.run(["y"], {}, seed=seed)[0])
        assert (draws[-1] == reference.run(["y"], {}, seed=seed)[0]).all()
    assert len(np.unique(draws)) == 5 * 32


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_a_bad_seed(seed):
    with pytest.raises(tenfold.InputError, match="seed"):
        tenfold.compile(model(DRAWS), engine="reference").run(None, {}, seed=seed)


def test_engines_and_stages_can_be_compared():
    check_engines(module := check_pass(Optimize(), load_module(model(DRAWS))), engines=["loop"])
    expected = tenfold.compile(module, engine="reference").run(None, {}, seed=5)
    Lower().apply(None, module)
    lowered = tenfold.compile(parse_module(print_module(module)), engine="loop")
    np.testing.assert_equal(lowered.run(None, {}, seed=5), expected)


def test_a_run_that_repeats_for_more_memory_keeps_its_seed():
    source = model("""(float[n] x) => (y) <float half = {0.5}> {
        r = RandomUniformLike (x)
        kept = Less (r, half)
        y = Compress (r, kept)
    }""")
    feeds = {"x": np.zeros(999, np.float32)}
    runs = [tenfold.compile(source, engine=e).run(None, feeds, seed=3) for e in ("c", "reference")]
    np.testing.assert_equal(*runs)


BEFORE_THE_SEED = """
#include <stdio.h>
#include "model.h"

int main(void) {
    tenfold_model model;
    float y[4];
    static int64_t workspace[512];
    tenfold_tensor output = {.data = y, .capacity = sizeof y};
    tenfold_options options = {offsetof(tenfold_options, seed), workspace, sizeof workspace};
    options.seed = 99; /* What lies behind the shorter struct. */
    if (model_open(&model, NULL, 0, NULL) || model_run(&model, &options, NULL, &output, NULL))
        return 1;
    return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""


@pytest.mark.slow
def test_the_folder_takes_a_seed_and_options_without_one(tmp_path):
    compiled = tenfold.compile(model("() => (y) { y = RandomUniform <shape = [4]> () }"))
    compiled.save(tmp_path, embed_weights=True)

    def execute(*command, **variables):
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True
        )

    assert execute("make").returncode == 0
    execute("./model_run", "-", "y.npy", TENFOLD_SEED=str(2**64 - 1))
    assert (np.load(tmp_path / "y.npy") == compiled.run(None, {}, seed=2**64 - 1)[0]).all()
    for bad in "", "-1", "1x", str(2**64):
        assert b"TENFOLD_SEED" in execute("./model_run", "-", "y.npy", TENFOLD_SEED=bad).stderr
    (tmp_path / "model_run.c").write_text(BEFORE_THE_SEED)
    (tmp_path / "model_run").unlink()
    assert execute("make").returncode == 0
    assert execute("./model_run").stdout == compiled.run(None, {}, seed=0)[0].tobytes()
