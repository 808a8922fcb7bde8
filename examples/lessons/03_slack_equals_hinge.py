# %% [markdown]
# # 3. Slack equals hinge
#
# When no line separates the classes, let each row fall short of its margin by a *slack* ξᵢ, and
# charge for it:
#
#     minimise ½‖w‖² + C Σ ξᵢ   subject to   mᵢ ≥ 1 − ξᵢ and ξᵢ ≥ 0.
#
# Fix w and b, and ask for the cheapest ξᵢ. It must be at least 0 and at least 1 − mᵢ, so it is
# max(0, 1 − mᵢ), which is called the *hinge loss*. Put that in, and the constraints are gone:
#
#     minimise P = ½‖w‖² + C Σ max(0, 1 − mᵢ).
#
# One program is smooth and has constraints. The other has kinks and no constraints. They are one
# problem.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

x, y, C = np.array([0, 1, 2, 3]), np.array([-1, 1, -1, 1]), 1
problem = cs.SoftSVM(x, y, C=C)

slack = cs.formulate(problem, "slack", convention="textbook")
hinge = cs.formulate(problem, "hinge", convention="textbook")
print(f"with slack:     {slack.program.solve('CLARABEL'):.6f}")
print(f"with the hinge: {hinge.program.solve('CLARABEL'):.6f}")

margins = y * (x * hinge.variables["w"].value + hinge.variables["b"].value)
print("ξ of the first:             ", np.abs(slack.variables["xi"].value).round(4))
print("max(0, 1 − m) of the second:", np.maximum(0, 1 - margins).round(4))

# %% [markdown]
# The two middle rows each have a slack of 4/3. A slack above 1 means a negative margin, so both are
# misclassified.
#
# ## What the solver gets
#
# The hinge program looks smaller: 2 variables and no constraints, against 6 and 8. But a solver of
# quadratic programs knows nothing of max(0, ·). CVXPY replaces each hinge by a new variable that is
# at least 0 and at least 1 − mᵢ, which takes our step backwards.

# %%
table = cs.compare(problem, forms=["slack", "hinge"])
for row in table.rows:
    print(
        f"{row.form}: {row.n_variables} variables and {row.n_constraints} constraints as written, "
        f"{row.solver_variables} and {row.solver_constraints} as the solver gets them"
    )
print("hinge is the same program as", table.rows[1].same_program_as)

# %% [markdown]
# So timing one against the other compares a program with itself.
#
# ## Where they differ
#
# They differ in the algorithms that they admit. The slack program is smooth, so Newton's method can
# work on it, once a barrier keeps it inside the constraints. That is an *interior-point* method,
# such as Clarabel's. The hinge program has nothing to stay inside, so we can simply walk downhill,
# taking either slope at a kink. Here is that walk, with the step size 1/t. Its steps are far
# cheaper than Clarabel's, and it needs far more of them.

# %%
w = b = 0.0
for t in range(1, 2001):
    short = y * (w * x + b) < 1  # The rows whose hinge has a slope.
    w, b = w - (w - C * np.sum(short * y * x)) / t, b + C * np.sum(short * y) / t
walked = w**2 / 2 + C * np.maximum(0, 1 - y * (w * x + b)).sum()
print(f"after {t} steps downhill, P = {walked:.6f}")
print(f"after {table.rows[0].iterations} steps of Clarabel, P = {slack.program.value:.6f}")

# %% [markdown]
# ## The price of slack
#
# C is that price. When it is small a short w matters most: every row has slack, and w = 2C. From
# C = 1/3 the outer rows have no slack left, and a longer w would only add to that of the middle
# rows. So w stays at 2/3, however large C becomes.

# %%
solution, path = cs.solve(problem), cs.path(problem, exact=True)
print("w =", *cs.rational(solution).w)
print("The path bends at C =", *(f"{point.C:.4f}" for point in path.breakpoints))

_, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
cs.plot.boundary(solution, ax=left)
cs.plot.path(path, against="C", ax=right)
right.set(xscale="linear", xlim=(0, 1), ylim=(0, 0.8))  # A logarithmic axis would bend w = 2C.

# %% [markdown]
# ## Exercises
#
# **1.** These two points can be separated, but slack is cheap. Suppose that both have some, and
# minimise over w. What became of b? Give any optimal b, with the slacks that go with it.

# %%
exercise = cs.SoftSVM([0, 2], [-1, 1], C=1 / 10)
print(cs.check(exercise, w=..., b=..., slack=[..., ...], objective=..., convention="textbook"))

# %% [markdown]
# **2.** Now slack is dear. Why does the formula that you found for w no longer hold?

# %%
exercise = cs.SoftSVM([0, 2], [-1, 1], C=1)
print(cs.check(exercise, w=..., b=..., slack=[..., ...]))

# %% [markdown]
# **3.** By symmetry, b = 0 is optimal here. Sketch P as a function of w.

# %%
exercise = cs.SoftSVM([-2, -1, 1, 2], [-1, 1, -1, 1], C=1)
print(cs.check(exercise, w=..., slack=[..., ..., ..., ...], objective=..., convention="textbook"))

# %%
plt.show()
