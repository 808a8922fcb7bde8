import numpy as np
import pytest
from helpers import moons
from scipy import sparse
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import convexsvm as cs

X, Y = moons(60)
NEW = X[:9] + 0.2
GENERATOR = np.random.default_rng(0)
W, C = GENERATOR.normal(size=(7, 2)), GENERATOR.normal(size=7)
MAPS = {
    "polynomial": (
        X[:, :1],
        PolynomialFeatures(3).fit(X[:, :1]),
        lambda A, B: sum((A @ B.T) ** power for power in range(4)),
    ),
    "sinusoids": (
        X,
        cs.SinusoidFeatures([1, 2.5]),
        lambda A, B: sum(np.cos(omega * (A[:, None] - B)).sum(axis=2) for omega in (1, 2.5)),
    ),
    "plane waves": (
        X,
        cs.SinusoidFeatures(W),
        lambda A, B: np.cos((A[:, None] - B) @ W.T).sum(axis=2),
    ),
    "relu": (
        X,
        cs.ReLUFeatures([W], [C]),
        lambda A, B: np.maximum(A @ W.T + C, 0) @ np.maximum(B @ W.T + C, 0).T,
    ),
}


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("name", MAPS)
def test_a_map_and_its_kernel_give_one_model(name, loss):
    rows, transformer, formula = MAPS[name]
    new = NEW[:, : rows.shape[1]]
    mapped = cs.solve(cs.SoftSVM(transformer.transform(rows), Y, C=2, loss=loss))
    expected = mapped.decision_function(transformer.transform(new))
    for kernel in (formula, cs.feature_kernel(transformer)):
        solution = cs.solve(cs.SoftSVM(rows, Y, C=2, loss=loss, kernel=kernel))
        assert solution.decision_function(new) == pytest.approx(expected, abs=1e-7)


def test_a_networks_hidden_layers():
    network = MLPClassifier((6, 5), solver="lbfgs", tol=1e-2, max_iter=2000, random_state=0).fit(
        X, Y
    )
    logits = (
        cs.ReLUFeatures.from_mlp(network).transform(NEW) @ network.coefs_[-1]
        + network.intercepts_[-1]
    )
    assert 1 / (1 + np.exp(-logits[:, 0])) == pytest.approx(network.predict_proba(NEW)[:, 1])


def test_maps_work_in_a_pipeline_and_check_their_shapes():
    assert make_pipeline(StandardScaler(), cs.SinusoidFeatures([1, 2])).fit_transform(X).shape == (
        60,
        8,
    )
    for _, transformer, _ in list(MAPS.values())[1:]:
        assert transformer.transform(sparse.csr_array(X)) == pytest.approx(transformer.transform(X))
    with pytest.raises(ValueError, match="takes 2 inputs, but gets 1"):
        cs.ReLUFeatures([W], [C]).transform(X[:, :1])
