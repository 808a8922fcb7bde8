"""What a new process does to start quickly must change no result."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_fit_leaves_out_the_heavy_imports_until_they_are_used(tmp_path):
    code = """
import sys
from convexsvm.__main__ import start
assert start() == 0
heavy = ["scipy.stats.distributions", "scipy.optimize", "sklearn.datasets", "cvxpy"]
print([name for name in heavy if name in sys.modules])
from scipy.stats.mstats import gmean
import scipy.stats
print(gmean([1, 1]), scipy.stats.rankdata([5, 3]))
"""
    (tmp_path / "t.csv").write_text("x,y\n0,no\n1,no\n3,yes\n4,yes\n")
    command = [sys.executable, "-c", code, "fit", tmp_path / "t.csv", "-o", tmp_path / "model"]
    assert subprocess.check_output(command, text=True).endswith("[]\n1.0 [2. 1.]\n")
