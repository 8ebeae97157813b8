"""The commands on a disk that is full or read-only, and under Ctrl-C. Paths have spaces."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

TENFOLD = [sys.executable, "-m", "tenfold"]
RUN = ["run", "small.onnx", "--inputs", "in.npz"]


@pytest.fixture
def with_mounts(tmp_path, small):
    """Runs a script that may mount things, unseen by any other process."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    probe = [*unshare, f"mount -t tmpfs none {shlex.quote(str(tmp_path))}"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this system allows no mount namespaces")

    def run(script):
        prelude = f"""
            mkdir 'a disk'; export TENFOLD_CACHE_DIR='a disk/the cache'
            tenfold() {{ {shlex.join(TENFOLD)} "$@" 2>&1 >/dev/null; echo "status $?"; }}
        """
        done = subprocess.run([*unshare, prelude + script], cwd=tmp_path, capture_output=True)
        assert not done.stderr
        return done.stdout.decode().replace(f"{tmp_path}/", "").splitlines()

    return run


CACHE_NOTE = "note: this is the cache; TENFOLD_CACHE_DIR chooses another"


@pytest.mark.slow
def test_a_read_only_cache_serves_hits(with_mounts):
    assert with_mounts(f"""
        tenfold {shlex.join(RUN)}
        mount --bind -o ro 'a disk' 'a disk'
        tenfold {shlex.join(RUN)}
        tenfold {shlex.join(RUN)} --hint n=9
    """) == [
        *["status 0"] * 2,
        "error: a disk/the cache: cannot write here: Read-only file system",
        CACHE_NOTE,
        "status 1",
    ]


@pytest.mark.slow
def test_a_full_disk_loses_nothing(with_mounts):
    full = "cannot write here: No space left on device"
    assert with_mounts(f"""
        mount -t tmpfs -o size=1m none 'a disk'
        mkdir 'a disk/the cache'
        tenfold compile small.onnx -o 'a disk/out'
        echo earlier | tee 'a disk/out.npz' > 'a disk/out.mlir'
        cat /dev/zero > 'a disk/filler' 2>/dev/null
        cp -r 'a disk' before
        tenfold {shlex.join(RUN)}
        tenfold {shlex.join(RUN)} --engine reference -o 'a disk/out.npz'
        tenfold compile small.onnx -o 'a disk/out' --name other
        {shlex.quote(sys.executable)} -m tenfold.tools.opt small.onnx -o 'a disk/out.mlir' 2>&1
        diff -r before 'a disk'
        rm 'a disk/filler'
        tenfold {shlex.join(RUN)}
    """) == [
        "status 0",
        *[f"error: a disk/the cache: {full}", CACHE_NOTE, "status 1"],
        *[f"error: a disk/out.npz: {full}", "status 1"],
        *[f"error: a disk/out: {full}", "status 1"],
        f"error: a disk/out.mlir: {full}",
        "status 0",
    ]


@pytest.mark.slow
def test_an_interrupt_while_the_c_compiler_runs(tmp_path, small):
    cache, waiting, compiler = (tmp_path / name for name in ("the cache", "waiting", "slow cc"))
    compiler.write_text(f"""#!/bin/sh
        case "$*" in *model.c*) mkdir '{waiting}' 2>/dev/null && exec sleep 600; esac
        exec cc "$@"
    """)
    compiler.chmod(0o755)
    variables = {"CC": shlex.quote(str(compiler)), "TENFOLD_CACHE_DIR": str(cache)}
    options = {"cwd": tmp_path, "env": os.environ | variables, "stderr": subprocess.PIPE}
    command = [*TENFOLD, *RUN, "-o", "out.npz"]

    def listen():
        """A shell starts its background jobs deaf to Ctrl-C."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, process_group=0, preexec_fn=listen, **options) as process:
        while not waiting.exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.wait()) == (
            b"error: interrupted\n",
            130,
        )
    assert not list(cache.glob("unfinished-*"))
    subprocess.run(command, check=True, **options)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], small, 1e-5)
