# %% [markdown]
# # 2. Infeasibility and its witness
#
# To prove that two classes can be separated, show a line. How would you prove that they cannot?
# "The solver gave up" is no proof.
#
# Find weights uᵢ ≥ 0 that sum to 1 in each class, and give both classes the same weighted mean p.
# The score f(x) = w·x + b of a weighted mean is the weighted mean of the scores. So if every
# positive row had f ≥ 1 and every negative row had f ≤ −1, then f(p) ≥ 1 and f(p) ≤ −1 at once.
# Such weights are a *witness*, and anyone can check one with a little arithmetic.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

X = np.array([[0, 0], [4, 0], [0, 4], [1, 2]])
y = np.array([-1, -1, -1, 1])
problem = cs.HardSVM(X, y)

try:
    cs.solve(problem)
except cs.NotSeparableError as error:
    u = error.witness

print("witness:", u.round(6))
print("mean of the negative rows:", (u[y < 0] @ X[y < 0]).round(6))
print("mean of the positive rows:", (u[y > 0] @ X[y > 0]).round(6))

# %% [markdown]
# The weighted means of a class make up its convex hull, so a witness is a point in both hulls.
# Farkas' lemma says that there is always either a separating line or a witness, and never both.
# Move the positive point out of the triangle, and the witness gives way to a line.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
cs.plot.hulls(problem, ax=left)
cs.plot.hulls(cs.HardSVM([[0, 0], [4, 0], [0, 4], [3, 3]], y), ax=right)

# %% [markdown]
# Beware of the other program of lesson 1, which maximises r subject to mᵢ ≥ r and ‖w‖ ≤ 1. It is
# always feasible, at w = 0, b = 0 and r = 0. So here a solver reports success, with a margin of 0
# and no classifier.

# %%
program = cs.formulate(problem, "max_margin").program
r = program.solve("CLARABEL")
print(f"{program.status}, with r = {abs(r):.6f}")

# %% [markdown]
# ## Exercises
#
# **1.** Find the witness: one weight for each row.

# %%
exercise = cs.HardSVM([0, 2, 5], [1, -1, 1])
print(cs.check(exercise, witness=[..., ..., ...]))

# %% [markdown]
# **2.** Here no point lies in the other class's hull, and yet there is a witness.

# %%
exercise = cs.HardSVM([[0, 0], [3, 3], [0, 2], [2, 0]], [-1, -1, 1, 1])
print(cs.check(exercise, witness=[..., ..., ..., ...]))

# %% [markdown]
# **3.** This problem has many witnesses. Find one that uses only three rows.

# %%
exercise = cs.HardSVM([0, 1, 2, 3], [-1, 1, -1, 1])
print(cs.check(exercise, witness=[..., ..., ..., ...]))

# %% [markdown]
# **4.** Give the rows of exercise 1 a second feature, x². Why does your witness now fail? Find the
# separating line of the widest margin. All three rows lie on that margin.

# %%
exercise = cs.HardSVM([[0, 0], [2, 4], [5, 25]], [1, -1, 1])
print(cs.check(exercise, w=[..., ...], b=...))

# %%
plt.show()
