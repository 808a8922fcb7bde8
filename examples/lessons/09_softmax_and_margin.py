# %% [markdown]
# # 9. Softmax and the maximum margin
#
# Softmax turns scores z into probabilities in proportion to exp(zⱼ/T). As the *temperature* T
# falls, the largest score takes everything.

# %%
import matplotlib.pyplot as plt
import numpy as np

import convexsvm as cs

for T in (10, 1, 0.1):
    print(f"T = {T:<4}", cs.theory.softmax([1, 2, 3], T).round(3))

# %% [markdown]
# With two classes, a softmax classifier's loss on a row is log(1 + exp(−m/T)), where m is the lead
# of the right class's score. Once m is several times T, that is close to exp(−m/T). In a sum of
# such terms the smallest margin γ dominates:
#
#     exp(−γ/T)  ≤  Σ exp(−mᵢ/T)  ≤  n·exp(−γ/T).
#
# So to minimise the sum over ‖w‖ ≤ 1 is nearly to maximise γ. Take logarithms, and the minimiser's
# smallest margin is at most T·log n below the largest possible.
#
# How much of that allowance is used depends on the data. Both sets below have a largest margin of
# 1, which the same two rows decide. In one, all other rows stand well back. In the other, they
# crowd up to the margin.

# %%
generator = np.random.default_rng(0)
y = np.repeat([-1, 1], [20, 80])
heights = generator.uniform(0, 6, 100)
setbacks = generator.uniform(0, 0.5, 100)

data = {}
for name, least in [("a clear gap", 3), ("no clear gap", 0)]:
    data[name] = np.column_stack([y * (1 + least + setbacks), heights])
    data[name][[0, -1]] = [[-1, 3], [1, 3]]

_, axes = plt.subplots(2, 2, figsize=(10, 9), layout="constrained")
for (name, X), (top, bottom) in zip(data.items(), axes.T, strict=True):
    top.set_xlim(-5.5, 5.5)
    cs.plot.boundary(cs.solve(cs.HardSVM(X, y)), ax=top).set_title(name)
    cs.plot.temperature(X, y, np.geomspace(0.01, 1, 9), ax=bottom)

# %% [markdown]
# A row's weight in the gradient is in proportion to exp(−mᵢ/T). Count how many rows it takes to
# make up nine tenths of the total weight.

# %%
results = {}
for name, X in data.items():
    for T in (0.3, 0.01):
        claim = cs.theory.margin_at_temperature(X, y, T)
        weights = cs.theory.softmax(-y * (X @ claim.w + claim.b), T)
        count = 1 + np.searchsorted(np.cumsum(np.sort(weights)[::-1]), 0.9)
        results[name, T] = claim, count
        print(f"{name}, T = {T}: margin {claim.value:.3f}, and {count} rows carry the weight")

# %% [markdown]
# With a clear gap, the two support vectors carry nearly all the weight at T = 0.3, and the margin
# is already within 1% of the largest. With none, most of the rows share it, and the larger class
# moves the boundary away from itself. It takes a far lower T to come as close.
#
# ## Exercises
#
# **1.** Start with the limit: the hard margin.

# %%
exercise = cs.HardSVM([0, 0, 2], [-1, -1, 1])
print(cs.check(exercise, w=..., b=..., geometric_margin=...))

# %% [markdown]
# **2.** Hold w at 1, and minimise Σ exp(−mᵢ/T) over b, at T = 1/2. Which way does the repeated row
# push the boundary? Use `np.log` in your answer. With w held, the penalty is a constant.


# %%
def tempered(copies, T):
    x, labels = [0] * copies + [2], [-1] * copies + [1]
    loss = cs.Exponential(T)
    return cs.SoftSVM(x, labels, loss=loss, C=1, constraints=lambda v: [v.w == 1])


print(cs.check(tempered(copies=2, T=1 / 2), b=...))

# %% [markdown]
# **3.** Find b for any number of copies and any T, and test your formula. How much margin is lost,
# beside the allowance of T·log n?

# %%
print(cs.check(tempered(copies=100, T=1 / 5), b=...))

# %%
plt.show()
