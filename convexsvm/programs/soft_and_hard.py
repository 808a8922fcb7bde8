"""The soft-margin and hard-margin problems, as CVXPY programs.

Row i has the label yᵢ = ±1, the *margin* mᵢ = yᵢ(w·φ(xᵢ) + b) and the *cost* cᵢ. φ is the feature
map, and K is the kernel matrix, with Kᵢⱼ = φ(xᵢ)·φ(xⱼ). The soft-margin problem is

    minimise λΩ(w) + Σ cᵢℓ(mᵢ).

By default the penalty Ω(w) is ‖w‖², and the loss ℓ(m) is the hinge max(0, 1 − m). With the rows'
weights sᵢ, the textbook convention has λ = ½ and cᵢ = Csᵢ. The mean convention has the user's λ,
and cᵢ = sᵢ/Σsⱼ. Four programs have its optimal value:

    hinge   The problem as it stands.
    slack   Each hinge becomes a variable ξᵢ that is at least 0 and at least 1 − mᵢ. It is
            minimised, so it ends as the larger of the two.
    alpha   Only the part of w in the span of the φ(xᵢ) affects a margin, and the rest adds to the
            penalty. So w = Σαⱼφ(xⱼ), which makes w·φ(xᵢ) = (Kα)ᵢ and ‖w‖² = αᵀKα.
    dual    Give the constraint mᵢ ≥ 1 − ξᵢ the multiplier aᵢ ≥ 0, and let αᵢ = yᵢaᵢ. The Lagrangian
            is least at w = Σαᵢφ(xᵢ)/(2λ), and is bounded in b and ξ only if Σαᵢ = 0 and aᵢ ≤ cᵢ.
            So this α is 2λ times that of `alpha`. In the textbook convention the two agree.

A hard margin allows no slack, so its multipliers have no upper bound. Its λ is ½ in the textbook
convention and 1 in the mean one. On separable data its five programs all give one hyperplane.
docs/derivations.md has each step in full.

Each function returns an objective, and its constraints by name. It takes its symbols from `space`:

    y, lam, costs              y, λ and c
    declare("w", "b")          new CVXPY variables with these names
    multipliers(), box(a)      the variable a, and the constraints 0 ≤ a ≤ c
    margins(w, b)              the vector m
    kernel_margins(alpha, b)   the same, from Kα
    loss(m), penalty(w)        each ℓ(mᵢ), and Ω(w)
    quadratic_form(alpha)      αᵀKα
    squared_norm(alpha)        the same number as ‖Σαᵢφ(xᵢ)‖², for which a linear kernel needs no K
"""

import cvxpy as cp

from convexsvm.programs.workspace import Program, Workspace

# Soft margins


def hinge(space: Workspace) -> Program:
    """minimise Σcᵢℓ(mᵢ) + λΩ(w), with no constraints. It takes any loss."""
    w, b = space.declare("w", "b")
    losses = space.loss(space.margins(w, b))
    return Program(cp.Minimize(space.costs @ losses + space.lam * space.penalty(w)), {})


def slack(space: Workspace) -> Program:
    """minimise λΩ(w) + Σcᵢξᵢ subject to mᵢ ≥ 1 − ξᵢ and ξᵢ ≥ 0."""
    w, b, xi = space.declare("w", "b", "xi")
    return Program(
        cp.Minimize(space.lam * space.penalty(w) + space.costs @ xi),
        {"margin": space.margins(w, b) >= 1 - xi, "slack": xi >= 0},
    )


def soft_alpha(space: Workspace) -> Program:
    """minimise Σcᵢℓ(yᵢ((Kα)ᵢ + b)) + λαᵀKα, with no constraints."""
    alpha, b = space.declare("alpha", "b")
    losses = space.loss(space.kernel_margins(alpha, b))
    penalty = space.lam * space.quadratic_form(alpha)
    return Program(cp.Minimize(space.costs @ losses + penalty), {})


def soft_dual(space: Workspace) -> Program:
    """maximise Σaᵢ − αᵀKα/(4λ) with α = y∘a, subject to Σαᵢ = 0 and 0 ≤ aᵢ ≤ cᵢ."""
    a = space.multipliers()
    alpha = cp.multiply(space.y, a)
    return Program(
        cp.Maximize(cp.sum(a) - space.squared_norm(alpha) / (4 * space.lam)),
        {"balance": cp.sum(alpha) == 0, **space.box(a)},
    )


# Hard margins


def max_margin(space: Workspace) -> Program:
    """maximise r subject to mᵢ ≥ r and ‖w‖ ≤ 1. Here r is the distance to the nearest row."""
    w, b, r = space.declare("w", "b", "r")
    return Program(
        cp.Maximize(r),
        {"margin": space.margins(w, b) >= r, "norm": cp.norm(w) <= 1},
    )


def min_norm(space: Workspace) -> Program:
    """minimise λΩ(w) subject to mᵢ ≥ 1. It is `max_margin` with w and b divided by r."""
    w, b = space.declare("w", "b")
    return Program(
        cp.Minimize(space.lam * space.penalty(w)),
        {"margin": space.margins(w, b) >= 1},
    )


def hard_alpha(space: Workspace) -> Program:
    """minimise λαᵀKα subject to yᵢ((Kα)ᵢ + b) ≥ 1."""
    alpha, b = space.declare("alpha", "b")
    return Program(
        cp.Minimize(space.lam * space.quadratic_form(alpha)),
        {"margin": space.kernel_margins(alpha, b) >= 1},
    )


def hard_dual(space: Workspace) -> Program:
    """maximise Σaᵢ − αᵀKα/(4λ) with α = y∘a, subject to a ≥ 0 and Σαᵢ = 0."""
    a = space.multipliers()
    alpha = cp.multiply(space.y, a)
    return Program(
        cp.Maximize(cp.sum(a) - space.squared_norm(alpha) / (4 * space.lam)),
        {"lower": a >= 0, "balance": cp.sum(alpha) == 0},
    )


def hulls(space: Workspace) -> Program:
    """minimise ‖Σuᵢyᵢφ(xᵢ)‖² subject to u ≥ 0, summing to 1 in each class.

    This finds the nearest points of the two classes' convex hulls, which lie 2r apart.
    """
    (u,) = space.declare("u")
    return Program(
        cp.Minimize(space.squared_norm(cp.multiply(space.y, u))),
        {
            "lower": u >= 0,
            "positive": cp.sum(u[space.y > 0]) == 1,
            "negative": cp.sum(u[space.y < 0]) == 1,
        },
    )
