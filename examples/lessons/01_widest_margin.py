# %% [markdown]
# # 1. The widest margin and the minimum norm
#
# A linear classifier scores a point by f(x) = w·x + b, and predicts the sign of the score. With
# labels y = ±1, the *margin* of row i is mᵢ = yᵢf(xᵢ). It is positive when the row is classified
# correctly, and mᵢ/‖w‖ is then the row's distance from the boundary f = 0.
#
# Many lines separate the points below. Which one stays furthest from all of them?

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

X = np.array([[0, 0], [1, 1], [-1, 2], [3, 3], [4, 5], [5, 2]])
y = np.array([-1, -1, -1, 1, 1, 1])


def clearance(w, b):
    return np.min(y * (X @ w + b)) / np.linalg.norm(w)


print("A vertical line clears the points by", clearance([1, 0], -2))
print("So does the same line, written ten times larger:", clearance([10, 0], -20))

# %% [markdown]
# Scaling (w, b) does not move the line, so we may fix the scale as we please. There are two natural
# ways, and each gives a convex program.
#
# - Cap the norm: maximise r subject to mᵢ ≥ r and ‖w‖ ≤ 1.
# - Fix the smallest margin: minimise ½‖w‖² subject to mᵢ ≥ 1.
#
# Divide a solution of the first by r, and it solves the second. So r = 1/‖w‖, with w from the
# second: the widest margin belongs to the shortest w.
#
# The ½ moves no line, but it does scale the objective. These lessons keep it, as textbooks do, and
# ask for that scale with `convention="textbook"`.

# %%
problem = cs.HardSVM(X, y)
widest = cs.formulate(problem, "max_margin")
shortest = cs.formulate(problem, "min_norm", convention="textbook")
r, squared_norm = widest.program.solve("CLARABEL"), 2 * shortest.program.solve("CLARABEL")

print(f"r = {r:.4f} and 1/‖w‖ = {squared_norm**-0.5:.4f}")
print("w of the first, divided by r:", (widest.variables["w"].value / r).round(3))
print("w of the second:             ", shortest.variables["w"].value.round(3))

# %% [markdown]
# Both clear the points by √2, which beats the vertical line. The picture on the right shows a third
# way to find the same line: it is the perpendicular bisector of the shortest segment between the
# two classes' convex hulls.

# %%
solution = cs.solve(problem)
exact = cs.rational(solution)
print("w =", *exact.w, "and b =", exact.b)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
cs.plot.boundary(solution, ax=left)
cs.plot.hulls(solution, ax=right)

# %% [markdown]
# ## Exercises
#
# Work on paper. Then replace each `...` with your answer, and run again. Give fractions, or
# decimals with three significant digits. The objective is ½‖w‖², and the geometric margin is 1/‖w‖.
#
# **1.** Four points on a line. Which two constraints hold with equality?

# %%
exercise = cs.HardSVM([-1, 1, 5, 6], [-1, -1, 1, 1])
print(cs.check(exercise, w=..., b=..., geometric_margin=...))

# %% [markdown]
# **2.** Three points in the plane. Sketch the hulls first.

# %%
exercise = cs.HardSVM([[0, 0], [3, 0], [0, 6]], [-1, 1, 1])
print(cs.check(exercise, w=[..., ...], b=..., objective=..., convention="textbook"))

# %% [markdown]
# **3.** The same points, in millimetres instead of centimetres. Answer without solving again.

# %%
exercise = cs.HardSVM([[0, 0], [30, 0], [0, 60]], [-1, 1, 1])
print(cs.check(exercise, w=[..., ...], b=...))

# %%
plt.show()
