"""The compiled Newton steps of a small problem, against LIBSVM and the interpreted steps."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.engines.newton import loops
from convexsvm.engines.newton.hinge import Hessian

X, Y = make_classification(300, 12, random_state=0)
X[:, 3] = 0.0


def test_they_alone_reach_the_optimum(monkeypatch):
    monkeypatch.delattr(Hessian, "newton_step")
    solution = cs.solve(cs.SoftSVM(X, Y, C=1), solver="newton", refine=False)
    assert solution.status == "optimal"
    peer = SVC(kernel="linear", tol=1e-9).fit(X, Y)
    np.testing.assert_allclose(solution.w, peer.coef_[0], atol=1e-4)  # Its cache is in float32.


@pytest.mark.filterwarnings("ignore::convexsvm.ConvergenceWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("steps", [1, 4, 12])
def test_they_are_the_same_steps(monkeypatch, steps, intercept):
    problem = cs.SoftSVM(X, Y, C=3, intercept=intercept, sample_weight=np.arange(300) % 3)
    compiled = cs.solve(problem, solver="newton", max_iter=steps).raw
    monkeypatch.setattr(loops, "_MOST_FEATURES", 0)
    interpreted = cs.solve(problem, solver="newton", max_iter=steps).raw
    assert compiled.iterations == interpreted.iterations == steps
    np.testing.assert_allclose(compiled.variables["w"], interpreted.variables["w"], atol=1e-8)
