# %% [markdown]
# # 5. Support vectors
#
# Write αᵢ = yᵢaᵢ, so that w = Σ αᵢxᵢ. By complementary slackness, a row beyond the margin has
# αᵢ = 0. The rows with αᵢ ≠ 0 are the *support vectors*. Delete all the others, and at the same C
# the KKT conditions still hold, so the same model is still optimal.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

y = np.repeat([-1, 1], [28, 32])
X = np.random.default_rng(1).normal(size=(60, 2)) + np.outer(y, [1.2, 0.6])
problem = cs.SoftSVM(X, y, C=1)
solution = cs.solve(problem)

rows = solution.support.indices
reduced = cs.solve(cs.SoftSVM(X[rows], y[rows], C=1))
print(f"from all 60 rows: w = {solution.w}, b = {solution.b:.8f}")
print(f"from {len(rows)} of them:  w = {reduced.w}, b = {reduced.b:.8f}")

# %% [markdown]
# ## Why the α program hides them
#
# Since w = Σ αᵢxᵢ, it is tempting to put that into the hinge objective, minimise over α, and read
# off the support vectors. But 60 numbers then describe a w that has only 2. A whole 58-dimensional
# family of α gives the optimal w, and the objective cannot tell them apart. An interior-point
# solver has no reason to choose one with zeros in it.

# %%
program = cs.formulate(problem, "alpha", convention="textbook")
program.program.solve("CLARABEL")
dense = program.variables["alpha"].value

print("its w:", (dense @ X).round(5))
print("entries of its α above 1e-6 in size:", np.sum(np.abs(dense) > 1e-6))

# %% [markdown]
# The model is right, and the α is dense. It is the *dual*, with its constraints 0 ≤ aᵢ ≤ C, that
# picks out an α with zeros. `solution.alpha` is always of that kind.
#
# ## What their number says
#
# Leave one row out, train on the rest at the same C, and test on that row. If it was not a support
# vector, the model does not change, and the row had a margin of at least 1. So only a support
# vector can be an error:
#
#     leave-one-out error ≤ the share of rows that are support vectors.
#
# The argument needs b to be unique, as it is if some aᵢ lies strictly between 0 and C.

# %%
Cs = np.geomspace(0.03, 30, 7)
results = [cs.leave_one_out(cs.SoftSVM(X, y, C=C)) for C in Cs]
errors = np.array([result.error for result in results])
shares = np.array([len(result.solution.support) / len(y) for result in results])

_, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
cs.plot.boundary(solution, ax=left)
right.plot(Cs, shares, "s--", label="support vectors")
right.plot(Cs, errors, "o-", label="leave-one-out errors")
right.set(xscale="log", xlabel="C", ylabel="share of the rows", ylim=(0, None))
right.legend()

# %% [markdown]
# The bound holds at every C, but it is loose, and loosest at a small C. Few support vectors promise
# a small leave-one-out error. Many support vectors promise nothing either way.
#
# ## Exercises
#
# Rows count from 0. Give `support` as a list, such as `[1, 4]`.
#
# **1.** Three rows lie on the margin. Are they all support vectors?

# %%
exercise = cs.HardSVM([[0, 0], [0, 1], [-2, 0], [2, 0], [3, 2]], [-1, -1, -1, 1, 1])
print(cs.check(exercise, w=[..., ...], support=...))

# %% [markdown]
# **2.** The optimum here is w = 1/2 and b = 0. A friend takes the rows with |f(x)| ≤ 1 for the
# support vectors. Which does that miss? Give the right list.

# %%
exercise = cs.SoftSVM([1, 2, -2.5, 6, -1, -2, 2.5, -6], [1, 1, 1, 1, -1, -1, -1, -1], C=1)
print(cs.check(exercise, support=...))

# %% [markdown]
# **3.** The corners of a square have three different sets of support vectors. Find them all.

# %%
exercise = cs.HardSVM([[0, 0], [0, 2], [2, 0], [2, 2]], [-1, -1, 1, 1])
print(cs.check(exercise, support=...))

# %%
plt.show()
