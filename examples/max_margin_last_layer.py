"""Replace a trained network's last layer by the one with the largest margin."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import convexsvm as cs

X, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, digits % 2, random_state=0)
network = MLPClassifier((32, 16), solver="lbfgs", max_iter=2000, random_state=0).fit(X, y)

hidden = cs.ReLUFeatures.from_mlp(network)
problem = cs.HardSVM(hidden.transform(X), y)
solution = cs.solve(problem)

w, b = network.coefs_[-1][:, 0], network.intercepts_[-1][0]
own_margin = (problem.signs * (problem.X @ w + b)).min() / np.linalg.norm(w)
accuracy = (solution.predict(hidden.transform(X_test)) == y_test).mean()
own_accuracy, margin = network.score(X_test, y_test), solution.geometric_margin
print(f"the network's layer: margin {own_margin:.3f}, test accuracy {own_accuracy:.3f}")
print(f"the {solution.status} layer: margin {margin:.3f}, test accuracy {accuracy:.3f}")
