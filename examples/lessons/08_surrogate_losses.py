# %% [markdown]
# # 8. Surrogate losses and error bounds
#
# What we care about is the share of errors, which is the mean of the *0-1 loss*: 1 if m ≤ 0, and
# otherwise 0. But that is flat almost everywhere and not convex, so we minimise a convex
# *surrogate* ℓ(m) in its place.
#
# Suppose that ℓ is never negative, and that ℓ(m) ≥ c > 0 whenever m ≤ 0. Then every error costs at
# least c, so for any model and any data
#
#     error ≤ mean loss / c.
#
# The best c is 1 for the hinge, and log 2 for the logistic loss.

# %%
import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer

import convexsvm as cs

X, y = load_breast_cancer(return_X_y=True)
X = (X - X.mean(axis=0)) / X.std(axis=0)

names = ["hinge", "squared_hinge", "logistic", "exponential", "squared"]
solutions = {name: cs.solve(cs.SoftSVM(X, y, C=0.1, loss=name)) for name in names}
bounds = {name: cs.error_bound(solution) for name, solution in solutions.items()}
for name, bound in bounds.items():
    print(f"{name:14} c = {bound.constant:.3f}   error {bound.error:.3f} ≤ {bound.bound:.3f}")

# %% [markdown]
# Every bound holds, and each is several times the error. The pictures show why. A surrogate charges
# more than c for a bad mistake, and it also charges rows that are correct, such as those with
# 0 < m < 1. The squared loss even charges for margins above 1.
#
# These are bounds on the error on the rows that were measured. They say nothing of new rows.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
cs.plot.losses([*names, "perceptron"], ax=left)
cs.plot.margins(solutions["hinge"], ax=right)

# %% [markdown]
# Why does the hinge ask for a margin of 1, and not just of 0? The perceptron loss max(0, −m) looks
# more natural, but a mistake at m = 0 costs it nothing, so it has no c. The model w = 0, b = 0 has
# no loss and no penalty. It is optimal, and it tells no two rows apart.

# %%
perceptron = cs.solve(cs.SoftSVM(X, y, C=0.1, loss="perceptron"))
print(perceptron)

# %% [markdown]
# ## Exercises
#
# **1.** With the squared hinge, ½w² + C Σ max(0, 1 − mᵢ)² is smooth, so set its derivative to 0.
# By symmetry b = 0. Why does no finite C bring these rows up to a margin of 1?

# %%
exercise = cs.SoftSVM([-1, 1], [-1, 1], C=1, loss="squared_hinge")
print(cs.check(exercise, w=..., objective=..., convention="textbook"))

# %% [markdown]
# In the rest, five rows have the same x = 1, and four of them are positive. There is no penalty and
# no intercept, so the objective is the mean loss (4ℓ(w) + ℓ(−w))/5. The least possible error is
# 1/5. Hold each of your bounds against that.
#
# **2.** The hinge.

# %%
x, labels = [1, 1, 1, 1, 1], [1, 1, 1, 1, -1]
exercise = cs.SoftSVM(x, labels, loss="hinge", penalty=None, intercept=False)
print(cs.check(exercise, w=..., objective=..., convention="textbook"))

# %% [markdown]
# **3.** The exponential loss, exp(−m). Import `log` from `math` for your answer.

# %%
exercise = cs.SoftSVM(x, labels, loss="exponential", penalty=None, intercept=False)
print(cs.check(exercise, w=..., objective=..., convention="textbook"))

# %% [markdown]
# **4.** The logistic loss, log(1 + exp(−m)). Then work out 1/(1 + exp(−w)). What does this loss
# learn about the labels that the hinge does not?

# %%
exercise = cs.SoftSVM(x, labels, loss="logistic", penalty=None, intercept=False)
print(cs.check(exercise, w=...))

# %%
plt.show()
