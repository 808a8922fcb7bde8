# %% [markdown]
# # 7. The subgradient method against the QP
#
# ½‖w‖² + C Σ max(0, 1 − mᵢ) has no constraints, so why not simply walk downhill? The hinge has a
# kink at m = 1, where it has no derivative. But any slope from −1 to 0 gives a line that touches it
# there from below. Such a slope is a *subgradient*, and it can stand in for a gradient.
#
# With no intercept, the whole method is the loop below. Each row inside the margin *pushes* w, and
# the penalty shrinks w towards 0. The steps must shorten, or w would hop across a kink for ever.
# The penalty's curvature is 1, which calls for the *step size* 1/k: step k is 1/k times the
# subgradient. `cs.trace` runs the same loop, and keeps every step.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

y = np.repeat([-1, 1], 50)
X = np.random.default_rng(0).normal(size=(100, 5)) + 0.5 * y[:, None]
C = 0.5

w = np.zeros(5)
for k in range(1, 3001):
    inside = y * (X @ w) < 1
    subgradient = w - C * y[inside] @ X[inside]
    w = w - subgradient / k

problem = cs.SoftSVM(X, y, C=C, intercept=False)
trace = cs.trace(problem, "subgradient", convention="textbook", max_iter=3000)
print(w, trace.steps[-1].coefficients, sep="\n")

# %% [markdown]
# The slack form of lesson 3 is a *quadratic program*, or QP. An *interior-point* solver (lesson 11)
# takes few steps on it, though each is dearer, since it solves a system of linear equations.

# %%
program = cs.formulate(problem, "slack", convention="textbook").program
optimum = program.solve("CLARABEL")
errors = np.array([step.primal for step in trace.steps]) - optimum

print(f"QP: {program.solver_stats.num_iters} steps to the optimum, {optimum:.6f}")
for steps in (30, 300, 3000):
    typical = np.median(errors[steps // 2 : steps])
    print(f"subgradient: {steps} steps, lately about {typical:.0e} above it")
print(f"steps that went uphill: {np.mean(np.diff(errors) > 0):.0%}")

# %% [markdown]
# Three things stand out.
#
# - It is not a descent method. Many steps go uphill, since they cross a kink.
# - It soon gets near, but then ten times the steps buy only about one more digit.
# - It cannot tell how near it is. We measured its error against the QP's answer.
#
# The last can be mended. The share of the steps in which a row pushed, times C, estimates its
# multiplier. By lesson 4, feasible multipliers give a lower bound, and by strong duality the two
# bounds close on the optimum. `cs.cross_check` uses them to test any solution.
#
# Why not a constant step size? A large one arrives soon and then hops about. A small one gets
# nearer, but later. Only a size that keeps falling gets all the way.

# %%
constant = [
    cs.trace(problem, "subgradient", convention="textbook", step=size, max_iter=3000)
    for size in (0.1, 0.003)
]
_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
cs.plot.convergence(trace, show="error", ax=left)
cs.plot.trace([trace, *constant], show="gap", ax=right)

# %% [markdown]
# ## Exercises
#
# With these two rows and no intercept, the objective is ½w² + C·max(0, 1 − w) + C·max(0, 1 − 2w).
#
# **1.** Start at w = 0, and take step 1.

# %%
two_rows = cs.SoftSVM([1, -2], [1, -1], C=1 / 2, intercept=False)
steps = cs.trace(two_rows, "subgradient", convention="textbook", max_iter=2).steps
print(cs.check(steps[1], w=...))

# %% [markdown]
# **2.** Take step 2, and estimate each multiplier as above. Is w equal to Σ aᵢyᵢxᵢ?

# %%
print(cs.check(steps[2], w=..., alpha=[..., ...]))

# %% [markdown]
# **3.** With an intercept, the rows push b too, and nothing shrinks it. Take one step of the size ½
# from w = 1 and b = −1. Has the objective fallen?

# %%
four_rows = cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1)
run = cs.trace(four_rows, "subgradient", convention="textbook", start=(1, -1), step=0.5, max_iter=1)
print(cs.check(run.steps[1], w=..., b=..., objective=...))

# %%
plt.show()
