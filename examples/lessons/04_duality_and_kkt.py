# %% [markdown]
# # 4. Duality and the KKT conditions
#
# Any (w, b) gives an upper bound on the minimum of ½‖w‖² + C Σ ξᵢ. To know that we have reached the
# minimum, we need a lower bound too.
#
# Give each row's two constraints the *multipliers* aᵢ ≥ 0 and βᵢ ≥ 0, and form the *Lagrangian*
#
#     L = ½‖w‖² + C Σ ξᵢ − Σ aᵢ(mᵢ − 1 + ξᵢ) − Σ βᵢξᵢ.
#
# At a feasible point it subtracts nothing negative, so L is at most the objective. Choose
# βᵢ = C − aᵢ, which needs aᵢ ≤ C, and ξ cancels. Choose Σ aᵢyᵢ = 0, and b cancels. What is left is
# least at w = Σ aᵢyᵢxᵢ. That proves *weak duality*: for every model,
#
#     ½‖w‖² + C Σ ξᵢ  ≥  Σ aᵢ − ½‖Σ aᵢyᵢxᵢ‖².
#
# The *dual* problem is to make the right side as large as possible. Here are both sides for the
# four points of lesson 3, each along one line of candidates.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

x, y, C = np.array([0, 1, 2, 3]), np.array([-1, 1, -1, 1]), 1


def primal(w, b):
    return w**2 / 2 + C * np.maximum(0, 1 - y * (w * x + b)).sum()


def dual(a):
    return np.sum(a) - np.sum(a * y * x) ** 2 / 2


ts = np.linspace(0, 1, 181)
upper = [primal(t, -1.5 * t) for t in ts]
lower = [dual(np.array([t, 1, 1, t])) for t in ts]
print(f"best upper bound {min(upper):.6f}, best lower bound {max(lower):.6f}")

_, ax = plt.subplots(layout="constrained")
ax.plot(ts, upper, label="primal, at w = t and b = −1.5t")
ax.plot(ts, lower, "--", label="dual, at a = (t, 1, 1, t)")
ax.axhline(min(upper), color="black", linewidth=0.5, label="26/9")
ax.set(xlabel="t", ylabel="objective", title="No dual value is above any primal value")
ax.legend()

# %% [markdown]
# The bounds meet at 26/9. That proves both candidates optimal, though we tried only a line of each.
#
# That the best bounds meet is *strong duality*. A convex program has it under *Slater's condition*:
# some point meets every inequality strictly. Here w = 0, b = 0 and ξᵢ = 2 is such a point. So the
# primal's multipliers solve the dual.

# %%
problem = cs.SoftSVM(x, y, C=C)
slack_form = cs.formulate(problem, "slack", convention="textbook")
dual_form = cs.formulate(problem, "dual", convention="textbook")
print("optima:", *(f"{form.program.solve('CLARABEL'):.6f}" for form in (slack_form, dual_form)))
print("the primal's multipliers:", slack_form.constraints["margin"].dual_value.round(4))
print("the dual's variables:    ", dual_form.variables["a"].value.round(4))

# %% [markdown]
# The bounds meet exactly when the model minimises L, and L subtracts nothing. With feasibility,
# those are the *KKT conditions*:
#
# - *Stationarity*: w = Σ aᵢyᵢxᵢ, and Σ aᵢyᵢ = 0.
# - *Complementary slackness*: aᵢ = 0 if mᵢ > 1, and aᵢ = C if mᵢ < 1.
#
# `explain` goes through them with this problem's numbers, in exact fractions.

# %%
print(cs.explain(cs.rational(problem), convention="textbook"))

# %% [markdown]
# A multiplier is also a price. Ask row 0 for a margin of 1 + ε in place of 1, and the optimum rises
# by about a₀ε, where a₀ = 5/9 ≈ 0.556.


# %%
def optimum(targets):
    w, b, xi = cp.Variable(), cp.Variable(), cp.Variable(4, nonneg=True)
    margins = cp.multiply(y, w * x + b)
    objective = cp.Minimize(w**2 / 2 + C * cp.sum(xi))
    return cp.Problem(objective, [margins >= targets - xi]).solve("CLARABEL")


epsilon = 0.001
price = (optimum(np.array([1 + epsilon, 1, 1, 1])) - optimum(np.ones(4))) / epsilon
print(f"rise per unit of ε: {price:.3f}")

# %% [markdown]
# ## Exercises
#
# Give the multipliers aᵢ as `alpha`, one for each row.
#
# **1.** In lesson 1 you found w for these points. Use stationarity to find the multipliers. A hard
# margin has no ceiling C.

# %%
exercise = cs.HardSVM([[0, 0], [3, 0], [0, 6]], [-1, 1, 1])
print(cs.check(exercise, alpha=[..., ..., ...], convention="textbook"))

# %% [markdown]
# **2.** You solved this one in lesson 3. Complementary slackness gives two multipliers at once.

# %%
exercise = cs.SoftSVM([-2, -1, 1, 2], [-1, 1, -1, 1], C=1)
print(cs.check(exercise, alpha=[..., ..., ..., ...], convention="textbook"))

# %% [markdown]
# **3.** Each point appears twice. Show that w is unique and the multipliers are not. Try two
# different answers.

# %%
exercise = cs.SoftSVM([1, 1, 3, 3], [-1, -1, 1, 1], C=1)
print(cs.check(exercise, w=..., alpha=[..., ..., ..., ...], convention="textbook"))

# %%
plt.show()
