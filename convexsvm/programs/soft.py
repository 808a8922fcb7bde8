"""The soft-margin programs. They all have the same optimal value.

Row i has the label yᵢ = ±1, the margin mᵢ = yᵢ(w·φ(xᵢ) + b), the weight sᵢ and the *cost* cᵢ. φ is
the feature map, K the kernel matrix, and ξᵢ the *slack* by which a margin may fall short of 1. The
textbook convention has λ = ½ and cᵢ = Csᵢ. The mean convention has the user's λ, and cᵢ = sᵢ/Σsⱼ.

By default the loss ℓ(m) is the hinge max(0, 1 − m), and the penalty Ω(w) is ‖w‖².
docs/derivations.md shows why the programs agree. variants.py extends them to the rest of
the family.
"""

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


def alpha(space: Workspace) -> Program:
    """minimise Σcᵢℓ(yᵢ((Kα)ᵢ + b)) + λαᵀKα, with no constraints."""
    alpha, b = space.declare("alpha", "b")
    losses = space.loss(space.kernel_margins(alpha, b))
    penalty = space.lam * space.quadratic_form(alpha)
    return Program(cp.Minimize(space.slack_costs @ losses + penalty), {})


def dual(space: Workspace) -> Program:
    """maximise Σaᵢ − αᵀKα/(4λ) with α = y∘a, subject to Σαᵢ = 0 and 0 ≤ aᵢ ≤ cᵢ."""
    a = space.multipliers()
    alpha = cp.multiply(space.y, a)
    return Program(
        cp.Maximize(cp.sum(a) - space.squared_norm(alpha) / (4 * space.lam)),
        {"balance": cp.sum(alpha) == 0, **space.box(a)},
    )
