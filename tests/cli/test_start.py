"""What a new process does to start quickly must change no result."""

import subprocess
import sys

import pytest
from sklearn import datasets

from convexsvm.cli.arguments import DATASETS
from convexsvm.cli.data import bundled_file


@pytest.mark.parametrize("name", DATASETS)
def test_the_bundled_data_are_those_of_scikit_learn(name):
    if name == "diabetes":
        frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    else:
        data = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
        frame = data.data.assign(**{"class": data.target_names[data.target]})
    assert bundled_file(name).read() == frame.to_csv(index=False)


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
    command = [sys.executable, "-c", code, "fit", "iris", "-o", tmp_path / "model"]
    assert subprocess.check_output(command, text=True).endswith("[]\n1.0 [2. 1.]\n")
