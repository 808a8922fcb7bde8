"""Explaining why no feasible point has turned up."""

import copy
import math
from dataclasses import replace

import numpy as np

from convexsvm.certificate.witness import exact_conflict
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.active_set import engine as active_set
from convexsvm.engines.base import Candidate, Run
from convexsvm.errors import Evidence, InfeasibleConstraintsError, NotAttainedError, with_evidence
from convexsvm.numerics.arrays import Floats, stack_rows
from convexsvm.problem.form import Form
from convexsvm.problem.objective.affine import AffineRows
from convexsvm.problem.objective.penalties import L2, NoPenalty
from convexsvm.problem.points import Points
from convexsvm.rescue import separability

_WITH_MARGIN = " together with a hard margin"


def refuse_if_infeasible(instance: Form, candidate: Candidate, run: Run) -> None:
    """No feasible point has turned up. Raise if it can be shown that there is none."""
    if run.cut_short:
        return
    if not instance.certifiable and candidate.status == "unbounded":
        raise NotAttainedError("The solver finds that the objective has no lower bound.")
    if not instance.certifiable and "infeasible" not in candidate.status:
        return
    instance = _without_objective(instance)
    if instance.hard:
        hint = candidate.multipliers if candidate.ray is None else candidate.ray
        usable = hint is not None and instance.constraints is None and np.any(hint > 0)
        separability.refuse_if_inseparable(instance, hint if usable else None, run)
    if instance.constraints is None:
        return
    if not instance.certifiable:
        if _least_total_slack(instance, run) > (1e-3 if instance.hard else 1e100):
            ending = _WITH_MARGIN if instance.hard else ""
            raise InfeasibleConstraintsError(
                f"Clarabel finds that the constraints cannot be met{ending}."
            )
        return
    instance = _linear_relaxation(instance)
    if active_set.ENGINE.refusal(instance, run) is None:
        _raise_if_conflict(instance, active_set.ENGINE.solve(instance, None, run.aside()).ray)


def refuse_if_ray_proves(instance: Form, ray: Floats | None, run: Run) -> None:
    """Raise if an engine's ray is near to an exact proof that there is no feasible point."""
    if ray is None or run.cut_short:
        return
    instance = _without_objective(instance)
    error = separability.proven_inseparable(instance, ray[: instance.n]) if instance.hard else None
    if error is not None:
        raise error
    if instance.constraints is not None:
        relaxed, count = _linear_relaxation(instance), len(instance.affine)
        ray = np.append(ray[: instance.n + count], np.zeros(len(relaxed.affine) - count))
        _raise_if_conflict(relaxed, ray)


def _without_objective(instance: Form) -> Form:
    """An instance with the same rows and the same feasible models, and no loss."""
    costs = instance.costs if instance.hard else np.zeros(instance.n)
    constraints = instance.constraints
    return Form(
        instance.points,
        instance.y,
        costs,
        1.0,
        instance.intercept,
        constraints=constraints,
        defects=instance.defects,
    )


def _linear_relaxation(instance: Form) -> Form:
    """A linear instance whose weights are the values of w·φ(x) at the anchors.

    What no such values can meet, no kernel model can. For the RBF kernel the converse holds too.
    Copies of an anchor are tied by equalities, after the user's constraints. Adding up their
    coefficients instead would round them.
    """
    if instance.linear or instance.constraints is None or not instance.certifiable:
        return instance
    from scipy import sparse

    width = instance.n_anchors + 1
    distinct, first = np.unique(instance.originals[instance.anchors], return_index=True)
    rows = np.flatnonzero(np.isin(instance.originals, distinct))
    columns = first[np.searchsorted(distinct, instance.originals[rows])]
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (instance.n, width))
    own = sparse.eye_array(instance.n_anchors, width, format="csr")
    ties = (own - X[instance.anchors])[np.setdiff1d(np.arange(instance.n_anchors), first)]
    affine, count = instance.affine, ties.shape[0]
    constraints = copy.copy(instance.constraints)
    constraints.anchors = None
    constraints.affine = AffineRows(
        stack_rows([affine.G @ own, ties]),
        np.vstack([affine.H, np.zeros((count, instance.n_free))]),
        np.append(affine.h, np.zeros(count)),
        np.append(affine.equality, np.ones(count, bool)),
    )
    costs = np.zeros(instance.n)
    costs[rows] = instance.costs[rows]
    points = Points(X, np.zeros(width))
    return replace(instance, points=points, costs=costs, constraints=constraints)


def _raise_if_conflict(instance: Form, ray: Floats | None) -> None:
    """Raise if the certificate finds exact Farkas multipliers near a ray of the dual."""
    exact = None if ray is None else exact_conflict(instance, ray)
    if exact is None or instance.constraints is None:
        return
    count = instance.n + len(instance.constraints.origins)
    exact = {k: value for k, value in exact.items() if k < count}  # A tie needs no multiplier.
    positions = np.array(list(exact)) - instance.n
    owners = instance.constraints.origins[positions[positions >= 0]]
    error = InfeasibleConstraintsError(
        f"The constraints cannot be met{_WITH_MARGIN if positions.min() < 0 else ''}. The "
        f"conflict is in those at positions {np.unique(owners).tolist()} of the list."
    )
    raise with_evidence(error, Evidence(exact))


def _least_total_slack(instance: Form, run: Run) -> float:
    """Under the user's constraints. Unlike a narrow hard margin, this program is well scaled."""
    costs = np.append(np.ones(instance.training.stop), np.zeros(instance.n_anchors))
    penalty = NoPenalty() if instance.linear else L2()
    if instance.hard and not instance.linear:  # A kernel needs a penalty, so it is made slight.
        costs *= 1e8
    relaxed = replace(instance, costs=costs, lam=1 / costs.sum(), penalty=penalty)
    answer = cvxpy_backend.engine("slack", "clarabel").solve(relaxed, None, run.aside())
    if answer.status == "optimal" and answer.program and answer.program.variables:
        return float(answer.program.variables["xi"].sum())
    return math.inf if answer.status == "infeasible" else 0.0
