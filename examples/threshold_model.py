"""The threshold model f(x) = x − t under the perceptron loss.

The loss's slope in t is the number of false negatives less the number of false positives. So the
best t balances the two, and only the order of x matters.
"""

import numpy as np

import convexsvm as cs

generator = np.random.default_rng(0)
x = generator.normal(size=200)
y = np.where(x + generator.normal(size=200) > 0.5, 1, -1)

for name, values in [("x", x), ("exp(x)", np.exp(x))]:
    problem = cs.SoftSVM(
        values, y, loss="perceptron", penalty=None, constraints=lambda v: [v.w == 1]
    )
    solution = cs.solve(problem)
    predicted = solution.predict(values)
    print(
        f"on {name}: t = {-solution.b:.3f} ({solution.status}), with {(predicted > y).sum()} false "
        f"positives and {(predicted < y).sum()} false negatives"
    )
