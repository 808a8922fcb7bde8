# %% [markdown]
# # 10. Your own constraints
#
# An SVM is a convex program, so what you know about the model can go in as a constraint. Suppose
# that both features below are risk factors: more of either must never lower the score. In this
# small sample, the second happens to look protective.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

y = np.repeat([-1, 1], 15)
X = np.random.default_rng(2).normal(size=(30, 2)) + np.outer(y, [1.2, -0.6])


def posed(constraints):
    return cs.SoftSVM(X, y, C=1 / 3, constraints=constraints)


free, held = cs.solve(posed(None)), cs.solve(posed(lambda v: [v.w >= 0]))
print(f"free:  w = {free.w.round(4)}")
print(f"w ≥ 0: w = {held.w.round(4)}, {held.status}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
cs.plot.boundary(free, ax=left).set_title("free")
cs.plot.boundary(held, ax=right).set_title("w ≥ 0")

# %% [markdown]
# The answer is not the free w with its negative entry set to 0: the first weight has moved as well.
#
# The Lagrangian of lesson 4 gains the term −ν·w, with a multiplier ν ≥ 0 for each weight. Slater's
# condition still holds, and so does strong duality. The first weight has room to spare, so its ν is
# 0. The second's ν is a price: let that weight fall to −ε, and ½‖w‖² + C Σ ξᵢ falls by about νε.

# %%
epsilon = 0.001
tight = cs.formulate(held.problem, "slack", convention="textbook")
loose = cs.formulate(posed(lambda v: [v.w >= -epsilon]), "slack", convention="textbook")
price = (tight.program.solve("CLARABEL") - loose.program.solve("CLARABEL")) / epsilon
nu = tight.constraints["user_0"].dual_value
print(f"ν = {nu.round(3)}, and the fall per unit of ε is {price:.3f}")

# %% [markdown]
# The constraints now enter w along with the rows. Stationarity becomes w = Σ αᵢxᵢ + ν, so w is no
# longer Σ αᵢxᵢ as it was in lesson 6.

# %%
print("Σ αᵢxᵢ:    ", (held.alpha @ X).round(4))
print("Σ αᵢxᵢ + ν:", (held.alpha @ X + nu).round(4) + 0)

# %% [markdown]
# Slack can pay for any margin, but not for your constraints. If they contradict each other, there
# is no model. And the package's certificate covers only affine constraints. Any other convex one is
# solved, but the result is not called optimal.

# %%
try:
    cs.solve(posed(lambda v: [v.w >= 0, cp.sum(v.w) <= -1]))
except cs.InfeasibleConstraintsError as error:
    print(error)

in_a_ball = cs.solve(posed(lambda v: [cp.norm(v.w) <= 0.5]))
print(in_a_ball.status)

# %% [markdown]
# ## Exercises
#
# **1.** Solve this with no constraint first, and see which weight needs holding.

# %%
exercise = cs.HardSVM([[0, 1], [2, 0]], [-1, 1], constraints=lambda v: [v.w >= 0])
print(
    cs.check(
        exercise, w=[..., ...], b=..., constraint_multipliers=[..., ...], convention="textbook"
    )
)

# %% [markdown]
# **2.** You sketched this P as a function of w in lesson 3. Read the multiplier off its slope.

# %%
exercise = cs.SoftSVM([-2, -1, 1, 2], [-1, 1, -1, 1], C=1, constraints=lambda v: [v.w <= 1 / 4])
print(cs.check(exercise, w=..., objective=..., constraint_multipliers=..., convention="textbook"))

# %% [markdown]
# **3.** With b fixed, the two classes' multipliers need not balance. Must each class still have a
# support vector?

# %%
exercise = cs.HardSVM([0, 1, 3, 4], [-1, -1, 1, 1], constraints=lambda v: [v.b == -3])
print(cs.check(exercise, w=..., support=...))

# %%
plt.show()
