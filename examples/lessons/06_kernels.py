# %% [markdown]
# # 6. Kernels and the representer theorem
#
# No line separates a ring from its centre. But map each point to φ(x) = (x₀², √2·x₀x₁, x₁²), and a
# plane in those three features can be an ellipse in the original two.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import convexsvm as cs

X, y = make_circles(60, noise=0.1, factor=0.4, random_state=0)
features = np.column_stack([X[:, 0] ** 2, np.sqrt(2) * X[:, 0] * X[:, 1], X[:, 1] ** 2])
mapped = cs.solve(cs.SoftSVM(features, y, C=10))
print("misclassified rows:", np.sum(mapped.margins <= 0))

# %% [markdown]
# Split any w into a part in the span of the φ(xᵢ), and a part at right angles to all of them. The
# second part changes no row's margin, and it adds to ‖w‖². So the optimal w has no such part. This
# is the *representer theorem*:
#
#     w = Σ αⱼφ(xⱼ),   and so   f(x) = Σ αⱼ k(xⱼ, x) + b,   where k(x, x′) = φ(x)·φ(x′).
#
# Likewise ‖w‖² = αᵀKα, with Kᵢⱼ = k(xᵢ, xⱼ). The whole problem needs only the *kernel* k, and never
# φ itself. Multiply out our φ(x)·φ(x′), and you get (x·x′)².

# %%
quadratic = cs.solve(cs.SoftSVM(X, y, C=10, kernel=cs.Polynomial(degree=2, coef0=0)))

print("w, solved for with the features:", mapped.w.round(6))
print("Σ αⱼφ(xⱼ), with the kernel's α: ", (quadratic.alpha @ features).round(6))

# %% [markdown]
# Here the kernel saves little. But the RBF kernel exp(−γ‖x − x′‖²) belongs to a φ with infinitely
# many features, and the problem still has just one α for each row. γ sets how far a row's influence
# reaches. If it is very large, the model remembers the rows and learns little else: it makes no
# error in training, nearly every row is a support vector, and many rows fail when left out. The
# last picture shows why: the inner class gets only small islands around its own rows.

# %%
_, axes = plt.subplots(1, 3, figsize=(14, 5), layout="constrained")
cs.plot.boundary(quadratic, ax=axes[0]).set_title("(x·x′)²")

axes[2].set(xlim=(-0.6, 0.6), ylim=(-0.6, 0.6), aspect="equal")

results = {}
for ax, gamma in zip(axes[1:], [1, 300], strict=True):
    result = results[gamma] = cs.leave_one_out(cs.SoftSVM(X, y, C=10, kernel=cs.RBF(gamma)))
    title = f"RBF, γ = {gamma}" + (": the centre, enlarged" if gamma > 1 else "")
    cs.plot.boundary(result.solution, ax=ax).set_title(title)
    print(
        f"γ = {gamma}: training error {np.mean(result.solution.margins <= 0):.0%}, "
        f"{len(result.solution.support)} support vectors, leave-one-out error {result.error:.0%}"
    )

# %% [markdown]
# ## Exercises
#
# In each, write down K and solve the dual: maximise Σ aᵢ − ½αᵀKα subject to a ≥ 0 and Σ αᵢ = 0,
# where αᵢ = yᵢaᵢ. You may give either a or α.
#
# **1.** Exclusive or, with the kernel (1 + x·x′)². By symmetry, all four aᵢ are equal. The
# objective is ½‖w‖².

# %%
corners = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
exercise = cs.HardSVM(corners, [-1, -1, 1, 1], kernel=cs.Polynomial(degree=2))
print(cs.check(exercise, alpha=[..., ..., ..., ...], b=..., objective=..., convention="textbook"))

# %% [markdown]
# **2.** Two points, and an RBF kernel with k(0, 1) = 1/2. How far apart are φ(0) and φ(1)?

# %%
exercise = cs.HardSVM([0, 1], [-1, 1], kernel=cs.RBF(np.log(2)))
print(cs.check(exercise, alpha=[..., ...], geometric_margin=..., convention="textbook"))

# %% [markdown]
# **3.** This time you are told nothing about the points but K.

# %%
exercise = cs.HardSVM([[2, 1], [1, 4]], [-1, 1], kernel="precomputed")
print(cs.check(exercise, alpha=[..., ...], b=..., convention="textbook"))

# %%
plt.show()
