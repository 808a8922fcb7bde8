# %% [markdown]
# # 14. What if?
#
# In lesson 4 a multiplier was a price: a derivative of the *objective*. This lesson finds the
# derivatives of the *model*, and follows them along the whole path in C.
#
# Each row has one of three roles. Beyond the margin its multiplier is 0. Inside, it is C times the
# row's weight. On the margin it is *free*: whatever keeps the row there. Below, all four
# multipliers equal C. For three rows that is the bound, and they are inside. But row 0 has weight
# 2, so its bound is 2C, and it is free.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

x, y = [0, 1, 2, 3], [-1, 1, -1, 1]
solution = cs.solve(cs.SoftSVM(x, y, C=1 / 4, sample_weight=[2, 1, 1, 1]))
print("multipliers:", np.abs(solution.alpha), " margins:", solution.margins.round(9) + 0)

# %% [markdown]
# While the roles hold, the KKT conditions are linear equations. Row 0 is at x = 0, so the other
# three give w = C·(1 − 2 + 3) = 2C. Row 0 stays on its margin, so b = −1. Hence f(4) = 8C − 1,
# whose slope in C is 8. That lasts until row 3 reaches the margin, at 6C − 1 = 1. `sensitivity`
# solves the same equations for any problem.

# %%
slopes = cs.sensitivity(solution, [4])
print("df(4)/dC:", slopes.C.round(9), "for C in", np.round(slopes.C_range, 4))

# %% [markdown]
# The roles also say what a row can do to the model. More weight on a row inside raises its
# multiplier, and so moves w. More weight on a free row only raises a bound that it does not touch,
# and changes nothing. Yet that row matters: move it, and the margin must follow.

# %%
print("df(4)/d(weight):  ", slopes.sample_weight[0].round(9) + 0)
print("df(4)/d(position):", slopes.X[0, :, 0].round(9) + 0)

# %% [markdown]
# So the model is piecewise linear in C, and a piece ends where a row changes its role. We can walk
# the path by ourselves: solve, ask how far the roles hold, and step just beyond. The ends that we
# meet are the breakpoints of `path`, and the slopes carry w from each to the next. (The
# picture's axis is logarithmic, which bends the straight pieces.)

# %%
labels = np.repeat([-1, 1], [7, 5])
X = np.random.default_rng(3).normal(size=(12, 2)) + np.outer(labels, [0.9, 0.4])
path = cs.path(cs.SoftSVM(X, labels, C=1), exact=True)

C, pieces = 1e-3, []
while np.inf > C:
    here = cs.solve(cs.SoftSVM(X, labels, C=C))
    derivatives = cs.sensitivity(here)
    end = derivatives.C_range[1]
    if end < np.inf:
        pieces.append((end, here.w + (end - C) * derivatives.w.C))
    C = end * (1 + 1e-4)

ends, predicted = (np.array(each) for each in zip(*pieces, strict=True))
print("our ends:   ", *ends.round(4))
print("breakpoints:", *np.round([point.C for point in path.breakpoints], 4))

ax = cs.plot.path(path, show="w", against="C")
ax.plot(ends, predicted, "o", color="black", fillstyle="none")
ax.set_title("Circles: w as the slope on the piece before predicts it")

# %% [markdown]
# At a breakpoint a row is on the margin *and* its multiplier is at a bound. The two sides then have
# different slopes, so there is no derivative, and `sensitivity` gives NaN with a warning.
#
# ## Exercises
#
# **1.** Use the slopes above, and do not solve again.

# %%
exercise = cs.SoftSVM(x, y, C=3 / 10, sample_weight=[2, 1, 1, 1])
print(cs.check(exercise, w=..., b=..., alpha=[..., ..., ..., ...], convention="textbook"))

# %% [markdown]
# **2.** Now C is beyond the breakpoint, and rows 0 and 3 are both free. What is dw/dC?

# %%
exercise = cs.SoftSVM(x, y, C=1, sample_weight=[2, 1, 1, 1])
print(cs.check(exercise, w=..., alpha=[..., ..., ..., ...], convention="textbook"))

# %% [markdown]
# **3.** C is ¼ again, and row 1 has gained weight. Which multiplier makes up for it in Σαᵢ = 0?

# %%
exercise = cs.SoftSVM(x, y, C=1 / 4, sample_weight=[2, 3 / 2, 1, 1])
print(cs.check(exercise, w=..., alpha=[..., ..., ..., ...], convention="textbook"))

# %%
plt.show()
