# %% [markdown]
# # 11. The barrier method
#
# The hinge form has kinks, so Newton's method cannot use it. The slack form is smooth, but it has
# constraints. Call its objective f = ½‖w‖² + C Σ ξᵢ, and the room in its constraint number k,
# rₖ ≥ 0. The *barrier method* replaces the constraints by a cost that is infinite at their edge:
#
#     minimise  t·f − Σ log rₖ.
#
# This needs a point with every rₖ > 0, which is *Slater's condition*. Large slacks give one. No
# step ever reaches an edge, so this is an *interior-point method*, like the solver of lesson 7. Its
# minimisers, for all t > 0, form the *central path*, which nears the optimum as t grows.
#
# Set the gradient to 0, and divide by t: ∇f = Σ aₖ∇rₖ, with aₖ = 1/(t·rₖ). So the point minimises
# the *Lagrangian* f − Σ aₖrₖ of lesson 4, whose value there is the dual objective. Each aₖrₖ is
# 1/t, where complementary slackness asks for 0. So with m constraints the duality gap is exactly
# m/t. It tends to 0, and that is one proof that Slater's condition gives *strong duality*.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

problem = cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1)
trace = cs.trace(problem, "barrier", convention="textbook")
print(trace)

# %% [markdown]
# Four rows have m = 8 constraints, and primal − dual is 8/t, until rounding shows in the last
# line. Each step multiplies t by 10, and so gains a digit, for about seven Newton steps.
#
# The multipliers stay strictly between 0 and C. So no row ever leaves the support, and the method
# only tends to the answer that lesson 12 reaches.

# %%
fine = cs.trace(problem, "barrier", convention="textbook", mu=2)
a = np.array([step.multipliers for step in fine.steps[1:]])
print(f"the multipliers stay within [{a.min():.3f}, {a.max():.7f}]")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
cs.plot.trace(fine, show="multipliers", rows=[0, 1], ax=left)
cs.plot.trace(fine, show="gap", ax=right)

# %% [markdown]
# How fast should t grow? A small factor μ needs many points of the path, each easy to find from the
# last. A large one needs few, each harder. The total is high for a small μ, and changes little past
# 10. It also grows only slowly with the number of rows, though each Newton step gets dearer.

# %%
newton_steps = {}
for n in (20, 160):
    y = np.repeat([-1, 1], n // 2)
    X = np.random.default_rng(0).normal(size=(n, 2)) + y[:, None]
    for mu in (1.5, 10, 50):
        steps = cs.trace(cs.SoftSVM(X, y, C=1), "barrier", convention="textbook", mu=mu).steps[1:]
        newton_steps[n, mu] = sum(step.details["Newton steps"] for step in steps)
        print(f"{n} rows, μ = {mu}: {len(steps)} points, {newton_steps[n, mu]} Newton steps")

# %% [markdown]
# ## Exercises
#
# **1.** With no intercept, both rows ask for w ≥ 1. Find the central point for t = 1, which
# minimises t·½w² − 2 log(w − 1). Work out the dual objective too: is the gap m/t?

# %%
two_rows = cs.HardSVM([-1, 1], [-1, 1], intercept=False)
steps = cs.trace(two_rows, "barrier", convention="textbook", start=(3, 0), mu=9 / 2).steps
print(cs.check(steps[1], w=..., alpha=[..., ...], objective=...))

# %% [markdown]
# **2.** The next step has t = 9/2. Where does it lead?

# %%
print(cs.check(steps[2], w=..., alpha=[..., ...]))

# %% [markdown]
# **3.** The constraint ξᵢ ≥ 0 has the multiplier C − aᵢ, so (C − aᵢ)ξᵢ = 1/t too. The first step
# here has t = 1/C, and both its slacks are 3/2. Find its multipliers, and then its w.

# %%
soft = cs.SoftSVM([-1, 1], [-1, 1], C=15 / 4)
print(cs.check(cs.trace(soft, "barrier", convention="textbook").steps[1], w=..., alpha=[..., ...]))

# %%
plt.show()
