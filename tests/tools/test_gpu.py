"""The commands, with a GPU as their target."""

import json

import numpy as np
import pytest


def test_opt_prints_the_kernels_and_the_hosts_c(cli, small):
    line = "tenfold-opt small.onnx -p optimize,lower{target=cuda-sm90} -t "
    assert "TF_KERNEL(256, 2) k_softmax" in cli(line + "cuda").out
    assert "tf_launch(run, 0," in cli(line + "c").out
    assert "which is no GPU" in cli("tenfold-opt small.onnx -p lower{target=generic} -t cuda").err


def test_check_runs_each_step_on_the_loop_engine(cli, small):
    outcome = cli("tenfold check small.onnx --inputs in.npz --target cuda-sm80")
    assert outcome.status == 0 and "distribute" in outcome.out


@pytest.mark.gpu
def test_run_bench_profile_report_and_check(cli, small, tmp_path):
    options = "small.onnx --inputs in.npz --target cuda --device 0"
    assert cli(f"tenfold run {options} -o out.npz").status == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], small, 1e-5)
    assert json.loads(cli(f"tenfold bench {options} --runs 2 --json").out)["runs"] == 2
    assert "calls on GPU 0" in cli(f"tenfold profile {options} --runs 1").out
    assert cli(f"tenfold report {options} --runs 1").status == 0
    assert "loop.grid" in (tmp_path / "small.html").read_text()
    assert "skipped" not in (outcome := cli(f"tenfold check {options}")).out and outcome.status == 0
