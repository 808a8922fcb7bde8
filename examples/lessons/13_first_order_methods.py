# %% [markdown]
# # 13. First-order methods
#
# The interior-point and active-set methods solve new linear equations at almost every step, and SMO
# moves only two rows. A *first-order* method moves everything at once, for about the cost of one
# pass over the data. Lesson 7 had the one for the hinge form, which its kinks make slow. The other
# two forms have no kinks:
#
# - The **dual** is smooth, and its feasible set is simple. *Projected gradient* moves by 1/L times
#   the gradient 1 − Qa, and returns to the nearest feasible point. Q has the entries yᵢyⱼxᵢ·xⱼ, and
#   L is its largest eigenvalue.
# - The **slack** form's constraints Gz ≥ h are hard to project onto, but s ≥ h is easy. *ADMM*
#   keeps both z and a copy s of Gz, with multipliers ρu for Gz = s. The *augmented Lagrangian* is
#   then the objective plus ½ρ‖Gz − s − u‖², up to a constant. ADMM minimises it over z, then over
#   s ≥ h, and then adds s − Gz to u. Its equations never change, so they are factorised once. OSQP
#   works this way.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

y = np.repeat([-1, 1], 15)
X = np.random.default_rng(0).normal(size=(30, 2)) + 0.7 * y[:, None]
problem = cs.SoftSVM(X, y, C=1)

traces = {
    method: cs.trace(problem, method, convention="textbook", max_iter=500)
    for method in ("projected_gradient", "admm")
}
_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
cs.plot.trace(traces, show="gap", ax=left)
cs.plot.trace(traces["admm"], show="residuals", ax=right)

# %% [markdown]
# By strong duality both gaps tend to 0. Once a method has found which rows are on the margin, its
# gap falls about a straight line on this axis: each digit costs the same number of steps.
#
# ADMM's *primal residual* is the distance from Gz to its copy, and its *dual residual* is what the
# Lagrangian's gradient misses 0 by. They take turns, as the point spirals in. Solvers stop when
# both are small, but only the gap says how far the objective is from the optimum.
#
# The price of cheap steps is that the features' units now matter. Measure one feature in units 30
# times smaller. The barrier's Newton steps adapt to any units, and gradient steps do not.

# %%
stretched = cs.SoftSVM(X * [30, 1], y, C=1)
results = {}
for method in ("barrier", "projected_gradient"):
    run = cs.trace(stretched, method, convention="textbook", max_iter=500)
    results[method] = last = run.steps[-1]
    print(f"{method}: a relative gap of {last.gap:.0e} after {last.number} steps")

# %% [markdown]
# ## Exercises
#
# **1.** With no intercept the dual has no equation, so the nearest feasible point is found by
# clipping to [0, C]. Write down Q, and take two steps from a = 0. Show that the error in a₀ shrinks
# by only a ninth in each.

# %%
uneven = cs.SoftSVM([[1, 0], [0, 3]], [1, -1], C=2, intercept=False)
run = cs.trace(uneven, "projected_gradient", convention="textbook")
print(cs.check(run.steps[2], alpha=[..., ...]))

# %% [markdown]
# **2.** With an intercept, the nearest feasible point to v is clip(v − θy, 0, C), for the θ that
# makes Σ aᵢyᵢ = 0. Take one step of the size 1/10 from a = (½, ½, ½, ½).

# %%
four_rows = cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1)
run = cs.trace(four_rows, "projected_gradient", convention="textbook", start=[0.5] * 4, step=0.1)
print(cs.check(run.steps[1], w=..., alpha=[..., ..., ..., ...]))

# %% [markdown]
# **3.** Here z is w, and Gz ≥ h is w ≥ 1, twice. ADMM starts with s = 1 and u = 0 for each, and
# ρ = 1. Take two steps.

# %%
two_rows = cs.HardSVM([-1, 1], [-1, 1], intercept=False)
run = cs.trace(two_rows, "admm", convention="textbook")
print(cs.check(run.steps[2], w=..., alpha=[..., ...]))

# %%
plt.show()
