"""The soft-margin programs. `shares` is sᵢ/S, and each has the objective P or its dual D."""

import cvxpy as cp

from convexsvm.programs.workspace import Reading, Workspace, Written


def slack(space: Workspace) -> Written:
    """minimise λΩ(w) + (1/S)Σsᵢξᵢ subject to mᵢ ≥ 1 − ξᵢ and ξᵢ ≥ 0."""
    w, b, xi = space.weights(), space.intercept(), space.variable("xi", space.n)
    objective = space.lam * space.instance.penalty.expression(w) + space.shares @ xi
    constraints = {"margin": space.margins(w, b) >= 1 - xi, "slack": xi >= 0}

    def read() -> Reading:
        a = space.multipliers(constraints["margin"]) / (2 * space.lam)
        return space.from_weights(w.value, b), a

    return Written(space.minimise(objective, unit=1 / space.n), constraints, read)


def hinge(space: Workspace) -> Written:
    """minimise (1/S)Σsᵢℓ(mᵢ) + λΩ(w), with no constraints."""
    w, b = space.weights(), space.intercept()
    losses = space.instance.loss.expression(space.margins(w, b))
    objective = space.shares @ losses + space.lam * space.instance.penalty.expression(w)
    return Written(
        space.minimise(objective, unit=1 / space.n),
        {},
        lambda: (space.from_weights(w.value, b), None),
    )


def alpha(space: Workspace) -> Written:
    """minimise (1/S)Σsᵢℓ(yᵢ((Kα)ᵢ + b)) + λαᵀKα over all α."""
    alpha, b = space.variable("alpha", space.n, 1 / space.length**2), space.intercept()
    losses = space.instance.loss.expression(cp.multiply(space.y, space.K @ alpha + b))
    objective = space.shares @ losses + space.lam * space.quadratic_form(alpha)
    return Written(
        space.minimise(objective, unit=1 / space.n),
        {},
        lambda: (space.from_alpha(alpha.value, b), None),
    )


def dual(space: Workspace) -> Written:
    """maximise 2λ(Σaᵢ − ½αᵀKα) with α = y∘a, subject to 0 ≤ aᵢ ≤ Csᵢ and Σαᵢ = 0."""
    a = space.variable("a", space.n, space.alpha_unit)
    alpha = cp.multiply(space.y, a)
    objective = 2 * space.lam * (cp.sum(a) - space.squared_norm(alpha) / 2)
    constraints = {"lower": a >= 0, "upper": a <= space.instance.costs, **space.balance(alpha)}

    def read() -> Reading:
        b = space.multipliers(constraints["balance"]) if "balance" in constraints else 0.0
        return space.from_alpha(alpha.value, b / (2 * space.lam)), a.value

    return Written(space.maximise(objective, unit=1 / space.n), constraints, read)
