"""The programs of soft.py for any loss and any problem, and one for a problem with no intercept.

Regression, the ν-SVM and one-class are soft margins whose corner is 0, and whose margin is

    mᵢ = yᵢ(w·φ(xᵢ) + b) + r − hᵢ.

In regression each row has two terms, with y = +1 and y = −1, and the *shift* hᵢ is yᵢzᵢ − ε. The
*level* r and the intercept b may have *prices* q_r and q_b. `Form` has the table.
"""

import cvxpy as cp

from convexsvm.problem.losses import SquaredHinge, SquaredShortfall, is_ramp
from convexsvm.programs.workspace import Program, Workspace


def with_prices(space: Workspace, primal: Program) -> Program:
    """The primal program with q_r·r + q_b·b added to its objective, and with ε ≥ 0 if ε is free."""
    posed = space.posed
    objective, constraints = primal
    if posed.has_level:
        objective += cp.Minimize(space.prices[0] * space.level)
    if posed.q[-1]:
        objective += cp.Minimize(space.prices[-1] * space.variables["b"])
    if posed.least_free[0] == 0:
        constraints = constraints | {"tube": space.level / space.coordinates.margin_unit >= 0}
    return Program(objective, constraints)


def general_slack(space: Workspace) -> Program:
    """minimise λΩ(w) + Σcᵢℓ(t − ξᵢ) subject to mᵢ ≥ t − ξᵢ and ξᵢ ≥ 0.

    Here t is the loss's corner: the margin from which it is 0.
    """
    loss = space.posed.loss
    t = space.posed.corner
    w, b, xi = space.declare("w", "b", "xi")
    if is_ramp(loss):  # ℓ(t − ξ) is linear for ξ ≥ 0.
        losses = (loss.steepness * space.slack_costs) @ xi
    elif type(loss) in (SquaredHinge, SquaredShortfall):
        losses = space.slack_costs @ cp.square(xi)
    else:
        losses = space.slack_costs @ space.loss(t - xi)
    return Program(
        cp.Minimize(space.lam * space.penalty(w) + losses),
        {"margin": space.margins(w, b) >= t - xi, "slack": xi >= 0},
    )


def general_dual(space: Workspace) -> Program:
    """maximise h·a − Σcᵢℓ*(−aᵢ/cᵢ) − αᵀKα/(4λ) with α = y∘a, subject to Σαᵢ = q_b and Σaᵢ = q_r.

    ℓ* is the loss's convex conjugate, and the box keeps each −aᵢ/cᵢ where ℓ* is finite. Only a
    problem with a level has the second constraint.
    """
    posed = space.posed
    loss = posed.loss
    c = space.costs
    a = space.multipliers()
    alpha = space.signed(a)
    if is_ramp(loss):  # ℓ* is linear, so the costs cancel.
        gain = loss.corner * cp.sum(a)
    elif c.all():
        gain = -c @ loss.conjugate_expression(-a / c)
    else:  # A row of weight 0 has no term.
        (rows,) = c.nonzero()
        gain = -c[rows] @ loss.conjugate_expression(-a[rows] / c[rows])
    if posed.regression:
        gain += space.goals @ a
    constraints = {"balance": cp.sum(alpha) == space.prices[-1], **space.box(a)}
    if posed.has_level:  # ε ≥ 0 makes it an inequality, but can bind only with a squared loss.
        total = cp.sum(a)
        price = space.prices[0]
        constraints["total"] = total <= price if posed.smooth else total == price
    return Program(cp.Maximize(gain - space.squared_norm(alpha) / (4 * space.lam)), constraints)


def hulls_without_intercept(space: Workspace) -> Program:
    """minimise ‖Σuᵢyᵢφ(xᵢ)‖² subject to u ≥ 0 and Σuᵢ = 1.

    This finds the point of the hull of the yᵢφ(xᵢ) that is nearest the origin, at the distance r.
    """
    (u,) = space.declare("u")
    return Program(
        cp.Minimize(space.squared_norm(cp.multiply(space.y, u))),
        {"lower": u >= 0, "total": cp.sum(u) == 1},
    )
