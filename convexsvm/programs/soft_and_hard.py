"""The soft-margin and hard-margin problems, as CVXPY programs."""

import cvxpy as cp

from convexsvm.programs.workspace import Program, Workspace


def slack(space: Workspace) -> Program:
    """minimise λΩ(w) + Σcᵢξᵢ subject to mᵢ ≥ 1 − ξᵢ and ξᵢ ≥ 0."""
    w, b, xi = space.declare("w", "b", "xi")
    return Program(
        cp.Minimize(space.lam * space.penalty(w) + space.slack_costs @ xi),
        {"margin": space.margins(w, b) >= 1 - xi, "slack": xi >= 0},
    )


def hinge(space: Workspace) -> Program:
    """minimise Σcᵢℓ(mᵢ) + λΩ(w), with no constraints. It takes any loss."""
    w, b = space.declare("w", "b")
    losses = space.loss(space.margins(w, b))
    return Program(cp.Minimize(space.slack_costs @ losses + space.lam * space.penalty(w)), {})


def soft_alpha(space: Workspace) -> Program:
    """minimise Σcᵢℓ(yᵢ((Kα)ᵢ + b)) + λαᵀKα, with no constraints."""
    alpha, b = space.declare("alpha", "b")
    losses = space.loss(space.kernel_margins(alpha, b))
    penalty = space.lam * space.quadratic_form(alpha)
    return Program(cp.Minimize(space.slack_costs @ losses + penalty), {})


def soft_dual(space: Workspace) -> Program:
    """maximise Σaᵢ − αᵀKα/(4λ) with α = y∘a, subject to Σαᵢ = 0 and 0 ≤ aᵢ ≤ cᵢ."""
    a = space.multipliers()
    alpha = cp.multiply(space.y, a)
    return Program(
        cp.Maximize(cp.sum(a) - space.squared_norm(alpha) / (4 * space.lam)),
        {"balance": cp.sum(alpha) == 0, **space.box(a)},
    )


def max_margin(space: Workspace) -> Program:
    """maximise the geometric margin r subject to mᵢ ≥ r and ‖w‖ ≤ 1."""
    w, b, r = space.declare("w", "b", "r")
    return Program(
        cp.Maximize(r),
        {"margin": space.margins(w, b) >= r, "norm": cp.norm(w) <= 1},
    )


def min_norm(space: Workspace) -> Program:
    """minimise λΩ(w) subject to mᵢ ≥ 1."""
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
