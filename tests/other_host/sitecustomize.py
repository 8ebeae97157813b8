"""With this folder on PYTHONPATH, every Python process takes this machine for another.

TENFOLD_TEST_HOST is a target that this machine can run, and the kilobytes of each level of cache
that the system is to report, such as `x86-64-v3,48,2048`. `make test-hosts` uses it.
"""

import os

from tenfold.support import host
from tenfold.targets import get_target

name, *kilobytes = os.environ["TENFOLD_TEST_HOST"].split(",")
host.native_macros = lambda compiler: frozenset(get_target(name).macros)
host.cache_sizes = lambda: {level: int(size) * 1024 for level, size in enumerate(kilobytes, 1)}
host.processor = lambda: os.environ["TENFOLD_TEST_HOST"]
