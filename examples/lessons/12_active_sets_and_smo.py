# %% [markdown]
# # 12. Active sets and SMO
#
# Minimising the Lagrangian over w, b and the slacks left the dual: maximise Σ aᵢ − ½‖Σ aᵢyᵢxᵢ‖².
# By strong duality, to solve that is to solve the SVM. Its constraints are simple: a box
# 0 ≤ aᵢ ≤ C, and one equation, Σ aᵢyᵢ = 0. At the optimum most multipliers sit on a bound. If we
# knew which, the rest would follow from linear equations, since each of those *free* rows has the
# margin 1. All the difficulty is in finding the free rows.
#
# The *active-set method* guesses, and corrects the guess one row at a time:
#
# 1. Head for the best point that moves only the free rows. If one meets a bound, hold it there.
# 2. At that point, look at the held rows. One at 0 should have a margin of at least 1, and one at C
#    of at most 1. Free the worst offender, or stop if there is none.
#
# The dual objective never falls, and there are finitely many guesses. So it ends at the exact
# answer.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

problem = cs.SoftSVM([0, 1, 2, 3], [-1, 1, -1, 1], C=1)
active = cs.trace(problem, "active_set", convention="textbook")
print(active)

# %% [markdown]
# Step 1 moves nothing, since the equation lets no multiplier move alone. Two is the fewest that
# can. *Sequential minimal optimisation*, or SMO, always moves just two, and so it solves no
# equations.
#
# Row i would be on the margin if the intercept were bᵢ = yᵢ − w·xᵢ. Of the rows whose yᵢaᵢ can
# rise, take the one with the largest bᵢ. Of those whose yⱼaⱼ can fall, take the least bⱼ. Along
# their line the dual is a parabola, whose top is at the distance
#
#     (bᵢ − bⱼ) / ‖xᵢ − xⱼ‖².
#
# Move that far, or to the edge of the box. At the start w = 0, so bᵢ − bⱼ = 2, and rows 0 and 1
# would move by 2/1. The box stops them at C = 1.

# %%
smo = cs.trace(problem, "smo", convention="textbook")
print(smo)

# %% [markdown]
# The dual bound rises at every step, but the primal one jumps about. A method for the dual takes no
# care of its model until the end.
#
# Here SMO ends exactly, because only two rows are free at the optimum. With more it zigzags among
# them, and only tends to the answer. Each of its steps needs just two columns of the kernel matrix,
# though, which is why LIBSVM uses it.

# %%
y = np.repeat([-1, 1], 20)
X = np.random.default_rng(0).normal(size=(40, 2)) + y[:, None]
curved = cs.SoftSVM(X, y, C=10, kernel=cs.RBF(0.5))
traces = {name: cs.trace(curved, name, convention="textbook") for name in ("active_set", "smo")}
for method, trace in traces.items():
    print(f"{method}: {len(trace.steps) - 1} steps, to a relative gap of {trace.steps[-1].gap:.0e}")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
cs.plot.trace([active, smo], show="multipliers", rows=[2, 3], ax=left)
cs.plot.trace(traces, show="gap", ax=right)

# %% [markdown]
# `cs.solve` has the best of both. It runs SMO until the free rows are nearly known, and then solves
# their equations. In a notebook, `cs.plot.animation(traces["smo"])` plays the steps.
#
# ## Exercises
#
# **1.** Take SMO's first step from a = 0, and give the dual objective there. Of rows that tie,
# choose the first.

# %%
three_rows = cs.HardSVM([0, 1, 4], [-1, -1, 1])
steps = cs.trace(three_rows, "smo", convention="textbook").steps
print(cs.check(steps[1], w=..., alpha=[..., ..., ...], objective=...))

# %% [markdown]
# **2.** Take its second step. What stops it short of the parabola's top?

# %%
print(cs.check(steps[2], w=..., alpha=[..., ..., ...]))

# %% [markdown]
# **3.** The active-set method starts below at the best point for rows 0 and 2, and frees row 1.
# The three cannot all have the margin 1. So it moves in the direction that keeps w and Σ aᵢyᵢ as
# they are and raises Σ aᵢ, until a multiplier is 0. Where is that?

# %%
run = cs.trace(three_rows, "active_set", convention="textbook", start=[1 / 8, 0, 1 / 8])
print(cs.check(run.steps[1], alpha=[..., ..., ...]))

# %%
plt.show()
