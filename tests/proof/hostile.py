"""Small problems made to break a certificate, and the independent checker's verdict on each result.

    python tests/proof/hostile.py [--family] COUNT [FIRST_SEED]

prints the share that is decided, and every fault. The problems are hard and soft margins, or with
--family the other kinds and the wider constraints. test_hostile_problems.py runs the first seeds.
"""

import collections
import functools
import math
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cvxpy as cp
import numpy as np
from scipy import sparse

import convexsvm as cs
from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.judge import judge
from convexsvm.certificate.margins import measure
from convexsvm.pipeline.restating import with_stand_ins
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import largest_nu
from convexsvm.proof import checker
from convexsvm.proof.evidence import exact_evidence, kernel_equalities
from convexsvm.proof.writing import stated_problems

LOSSES = ["hinge"] * 4 + ["squared_hinge", "logistic", "squared", "exponential", "perceptron"]
LOSSES += [cs.TMargin(0.3), cs.Exponential(7.0)]
KERNELS = ["linear"] * 6 + ["rbf", "laplacian", "polynomial", "polynomial"]
KINDS = ["regression", "nu-regression", "nu", "one-class", "crammer-singer", "constrained"]
FILL_VALUES = [-9999.0, 999999999.0, 1e15, 1e20, 9.969209968386869e36]
WILD = 1e15  # A problem with a cell this large need not be decided.


def rows(random):
    """Normal points with noisy labels, and then each hazard with some probability."""
    n, d = int(random.integers(4, 41)), int(random.integers(1, 6))
    X = random.normal(size=(n, d))
    scores = X @ random.normal(size=d) + random.choice([0, 0.3, 2]) * random.normal(size=n)
    y = np.where(scores > np.quantile(scores, random.uniform(0.2, 0.8)), 1, -1)

    def column():
        return random.integers(d)

    if random.random() < 0.15:
        X = np.round(2 * X)
    if random.random() < 0.25:  # Copies and near-copies, with either label.
        first, second = random.integers(n, size=(2, 3))
        X[first] = X[second] * (1 + random.choice([0, 1e-14, 1e-10, 1e-6]) * random.normal(size=d))
    if d > 1 and random.random() < 0.2:  # Collinear, exactly or nearly.
        X[:, -1] = X[:, :-1] @ random.integers(-2, 3, d - 1)
        X[:, -1] += random.choice([0, 1e-9, 1e-5]) * random.normal(size=n)
    if random.random() < 0.4:
        X *= 10 ** random.uniform(-5, 5, d)
    if random.random() < 0.25:
        X[:, column()] += random.choice([1e3, 1e6, 1.7e9])
    if random.random() < 0.12:
        X[random.integers(n), column()] *= 10 ** random.uniform(2, 8)
    if random.random() < 0.12:
        X[random.integers(n, size=random.integers(1, 3)), column()] = random.choice(FILL_VALUES)
    return X, y


def affine_constraints(random, d, intercept):
    g, h = random.normal(size=d), float(random.normal())
    choices = [
        lambda v: [v.w >= 0],
        lambda v: [v.w <= 0.3, 3 * v.w >= -0.1],
        lambda v: [g @ v.w == h],
        lambda v: [g @ v.w <= h, cp.sum(v.w) >= -1],
        lambda v: [g @ v.w <= h, g @ v.w >= h + 1e-13],
    ]
    if intercept:
        choices += [lambda v: [v.b == h], lambda v: [g @ v.w + 0.7 * v.b <= h, v.w[0] >= 0]]
    return choices[random.integers(len(choices))]


def some_kernel(random, kind, X):
    if kind == "polynomial":
        degree = int(random.integers(2, 6)) if np.abs(X).max() < WILD else 2
        return cs.Polynomial(degree, 10 ** random.uniform(-2, 0), random.integers(2))
    spread = float(np.median(np.abs(X - np.median(X, axis=0)).sum(axis=1))) or 1.0
    width = 10 ** random.uniform(-1, 1) / spread
    return cs.RBF(width**2) if kind == "rbf" else cs.Laplacian(width)


def hostile_problem(seed):
    """A problem, the options to solve it with, and whether it has a wild cell that counts."""
    random = np.random.default_rng(seed)
    X, y = rows(random)
    settings = {"intercept": bool(random.random() < 0.8)}
    kind = random.choice(KERNELS)
    if kind == "linear":
        settings["penalty"] = random.choice(["l2"] * 4 + ["l1", "l1", "elastic_net", None])
        if random.random() < 0.25:
            settings["constraints"] = affine_constraints(random, X.shape[1], settings["intercept"])
    else:
        settings["kernel"] = some_kernel(random, kind, X)
    options = {"max_iter": int(random.integers(1, 9))} if random.random() < 0.05 else {}

    weights = np.ones(len(y))
    if settings.get("penalty", "l2") and random.random() < 0.2:
        problem = cs.HardSVM(X, y, **settings)
    else:
        if random.random() < 0.35:
            weights = random.choice([0, 1, 1, 2, 0.1, 37.3], len(y))
            weights[[np.argmax(y), np.argmin(y)]] = 1.0
            if kind != "polynomial" and random.random() < 0.3:
                X[weights == 0, 0] = WILD
        if settings.get("penalty", "l2"):
            C = 10 ** random.uniform(-8, 10)
            settings |= {"C": C} if random.random() < 0.5 else {"lam": 1 / (2 * C * weights.sum())}
        loss = LOSSES[random.integers(len(LOSSES))]
        problem = cs.SoftSVM(X, y, loss=loss, sample_weight=weights, **settings)
    return problem, options, np.abs(X[weights > 0]).max() >= WILD


def values(random, y):
    """Targets for regression, with hazards of their own."""
    z = y + random.choice([0, 0.3, 2]) * random.normal(size=len(y))
    if random.random() < 0.15:
        z = np.round(z)
    if random.random() < 0.3:
        z *= 10 ** random.uniform(-6, 6)
    if random.random() < 0.2:
        z += random.choice([1e3, 1.7e9])
    if random.random() < 0.1:
        z[random.integers(len(z))] = random.choice(FILL_VALUES)
    return z


def wider_constraints(random, X, linear, intercept):
    """Piecewise-linear constraints, and those on scores at training rows and between them."""
    (n, d), t = X.shape, 10 ** random.uniform(-3, 0.5)
    A, g = X[random.integers(n, size=4)], random.normal(size=d)
    between, contrast = (A[:-1] + A[1:]) / 2, np.array([1, 1, -1, -1]) / 2
    shares = random.dirichlet(np.ones(4))  # Those of a row's copies have a sum that is rounded.
    choices = [
        lambda v: [cp.abs(contrast @ v.f(A)) <= t],
        lambda v: [cp.diff(v.f(between)) >= 0],
        lambda v: [cp.max(v.f(between)) <= -t],
        lambda v: [cp.norm1(v.f(A)) <= t],
        lambda v: [v.f(A[:2]) >= t, v.f(A[1:]) <= 0],
        lambda v: [contrast @ v.f(A) == 0],
        lambda v: [v.f(between[:2]) == [t, -t], v.f(A[3:]) <= t],
    ]
    if not linear:
        choices.append(lambda v: [shares @ v.f(A[[0, 0, 0, 1]]) >= t, v.f(A[:2]) <= 0])
    if intercept:
        choices.append(lambda v: [3 * v.b == -t, v.f(A[:1]) >= t])
    if linear:
        choices += [
            lambda v: [cp.abs(g @ v.w) <= t],
            lambda v: [cp.norm1(v.w) <= t],
            lambda v: [cp.max(v.w) <= t, cp.norm1(v.w - g) <= 1],
            *(affine_constraints(random, d, intercept) for _ in range(3)),
        ]
    return choices[random.integers(len(choices))]


def family_problem(seed):
    """As `hostile_problem`, for the kind KINDS[seed % 6]."""
    random, kind = np.random.default_rng([seed, 1]), KINDS[seed % len(KINDS)]
    X, y = rows(random)
    z, weights = values(random, y), np.ones(len(y))
    if kind == "crammer-singer":
        y = np.where(random.random(len(y)) < 0.5, y, random.integers(1, 4) * (X[:, 0] > X[0, 0]))
        y[0] += np.ptp(y) == 0  # There must be two classes.
    kernel = "linear" if kind == "crammer-singer" else random.choice(KERNELS)
    if random.random() < 0.35:
        weights = random.choice([0, 1, 1, 2, 0.1, 37.3], len(y))
        weights[np.unique(y, return_index=True)[1]] = 1.0
        if random.random() < 0.3:
            weights *= 10 ** random.uniform(-9, 3, len(y))
    settings = {"sample_weight": weights}
    if kernel != "linear":
        settings["kernel"] = some_kernel(random, kernel, X)
    if kind in ("regression", "crammer-singer", "constrained"):
        settings["intercept"] = bool(random.random() < 0.8)
    if kind in ("regression", "constrained") and kernel == "linear":
        settings["penalty"] = random.choice(["l2"] * 4 + ["l1", "l1", "elastic_net", None])
    if kind == "constrained" or (kind != "crammer-singer" and random.random() < 0.25):
        intercept = settings.get("intercept", True)
        settings["constraints"] = wider_constraints(random, X.copy(), kernel == "linear", intercept)
    wild = np.abs(X[(weights > 0) | ("constraints" in settings)]).max() >= WILD
    if kernel != "polynomial" and random.random() < 0.3:
        X[weights == 0, 0] = WILD
    if kind not in ("nu", "one-class") and settings.get("penalty", "l2"):
        C = 10 ** random.uniform(-8, 10)
        settings |= {"C": C} if random.random() < 0.5 else {"lam": 1 / (2 * C * weights.sum())}
    options = {"max_iter": int(random.integers(1, 9))} if random.random() < 0.05 else {}
    # At a multiple of 1/n, all the multipliers can be at their bounds.
    on_bounds = random.integers(1, len(y)) / len(y)
    nu = random.choice([random.uniform(), on_bounds, 0.5, 1.0, 1 - 2**-52, 1e-6])
    if random.random() < 0.15:
        X = sparse.csr_array(X)

    if kind.endswith("regression"):
        epsilon = random.choice([0, 0.1, 0.5, 3]) * np.median(np.abs(z - np.median(z)))
        settings |= {"nu": nu} if kind == "nu-regression" else {"epsilon": epsilon}
        loss = random.choice(["epsilon_insensitive"] * 2 + ["squared"])
        problem = cs.RegressionSVM(X, z, loss=str(loss), **settings)
        wild |= np.abs(z[weights > 0]).max() >= WILD
    elif kind == "nu":
        problem = cs.NuSVM(X, y, nu=nu * largest_nu(y, weights), **settings)
    elif kind == "one-class":
        problem = cs.OneClass(X, nu=nu, **settings)
    elif kind == "crammer-singer":
        problem = cs.CrammerSinger(X, y, **settings)
    elif settings.get("penalty", "l2") and weights.all() and random.random() < 0.2:
        hard = {key: settings[key] for key in settings.keys() - {"sample_weight", "C", "lam"}}
        problem = cs.HardSVM(X, y, **hard)
    else:
        problem = cs.SoftSVM(X, y, loss=LOSSES[random.integers(len(LOSSES))], **settings)
    return problem, options, wild


class Outcome(NamedTuple):
    seed: int
    status: str
    """The solution's status, or the name of the error."""
    counts: bool
    """Whether it should be decided: it has no wild cell and no limit on iterations."""
    fault: str | None
    seconds: float

    @property
    def decided(self):
        return self.status == "optimal" or self.status.endswith("Error")


def checked(result, problem, path):
    """The checker's outcome on a solution or an error."""
    (stated,) = stated_problems(problem)
    if isinstance(result, Exception) or not (
        stated.data.kernel in ("rbf", "laplacian") and kernel_equalities(stated)
    ):
        cs.prove(result, path)
        return cs.verify(path, problem).parts[0]
    # No file can hold this model. It is found in the checker's 200 bits, and the constraints are
    # loosened by the little that those leave in doubt.
    evidence = exact_evidence(stated, result)
    doubt = Fraction(2 * checker.ERROR, checker.ONE) * sum(map(abs, evidence.coefficients.values()))
    loosened = [
        replace(form, constant=form.constant - doubt * sum(map(abs, form.scores.values())))
        for form in stated.constraints
    ]
    return checker.check(replace(stated, constraints=loosened), evidence)


def effect_of_rounding_alpha(solution):
    """A Crammer–Singer file has α as the solution rounds it. That moves V, and so λ‖W − V‖²."""
    X = solution.problem._form.X
    moved = 4 * np.finfo(float).eps * np.linalg.norm(np.abs(solution.alpha).T @ abs(X))
    return (
        solution.problem.lam * moved * (2 * min(solution.certificate.stationarity, 1e150) + moved)
    )


def fault_in(result, problem, path):
    """What the checker finds wrong with a solution or an error, or None."""
    try:
        proof = checked(result, problem, path)
    except cs.InputError as refusal:
        return str(refusal).removeprefix(f"{path} ")
    if isinstance(result, Exception):
        return None if proof.holds else "a false verdict"
    if result.status == "optimal" and not proof.holds:
        return "a false verdict"
    # The checker's bounds are those of the same two points, so ours must lie outside them. The
    # slack is for its own intervals, and for the way in which it makes α exactly feasible.
    ours, upper, lower = result.certificate, proof.upper, proof.lower
    slack = Fraction(1, 10**20)
    if ours.primal < math.inf and not ours.primal >= upper - slack * abs(upper):
        return f"primal is {ours.primal!r}, below {float(upper)!r}"
    several = isinstance(problem, cs.CrammerSinger)
    if several:
        lower = min(lower + Fraction(effect_of_rounding_alpha(result)), upper)
        if ours.dual > lower:
            # The certificate and the file balance α in different ways, so they can end at different
            # points. Any exact lower bound that is above ours confirms it.
            closer = cs.solve(problem, threads=1, tol=1e-14, warm_start=result)
            lower = max(lower, checked(closer, problem, path).lower)
    if ours.dual > -math.inf and not ours.dual <= lower + slack * abs(lower):
        return f"dual is {ours.dual!r}, above {float(lower)!r}"
    if several or ours.dual <= lower == 0:  # The second file has multipliers of 0 in place of ours.
        return None
    gap = ours.gap + ours.rounding_error
    if gap < math.inf and not gap * (1 + 1e-15) >= upper - lower - slack * abs(upper):
        return f"the gap is {gap!r}, below {float(upper - lower)!r}"
    return None


def disturbed(solution, random):
    """The solution with its model and multipliers moved, and the certificate that they earn."""
    form, verdict = with_stand_ins(solution.problem._form), solution._verdict

    def moved(values):
        size = random.choice([0, 1e-16, 1e-15, 1e-13, 1e-9, 1e-4, 0.3])
        return values * (1 + size * random.normal(size=len(values)))

    classifier = Classifier.from_theta(moved(verdict.classifier.theta), form.n_unpenalised)
    box, multipliers = DualSet.of(form), verdict.multipliers.copy()
    if form.regression and not form.has_level:  # A file has only a row's net multiplier.
        sides = multipliers[form.training].reshape(2, -1)
        sides -= sides.min(axis=0)
    multipliers = np.clip(moved(multipliers), box.lower, box.upper)
    verdict = judge(form, classifier, measure(form, classifier), multipliers)
    return replace(
        solution,
        status="optimal" if verdict.certificate.proves(1e-9) else "inaccurate",
        certificate=verdict.certificate,
        _details=replace(solution._details, verdict=verdict),
    )


def solved(problem, options):
    """The problem and its result. If ν is too small, it is first moved into the range named."""
    try:
        return problem, cs.solve(problem, threads=1, **options)
    except (cs.NotSeparableError, cs.InfeasibleConstraintsError, cs.NotAttainedError) as error:
        return problem, error
    except cs.InputError as error:
        found = re.search("No nu works|too small.*above (.*) and at most (.*)[.]", str(error))
        if not found:
            raise
        with mock.patch("convexsvm.rescue.no_solution.refuse_if_too_small"):
            primal = cs.solve(problem, threads=1, max_iter=100).certificate.primal
        # The optimum is −½‖w‖², and the refusal takes a ν within 1e-9 of the least for equal.
        if primal < -(1e-9**2) * problem._form.diagonal[problem.sample_weight.argmax()]:
            raise
        if not found[1]:
            return problem, error
    least, most = map(float, found.groups())
    data = (problem.X, problem.y) if isinstance(problem, cs.NuSVM) else (problem.X,)
    nu = least + (most - least) / 10
    problem = type(problem)(
        *data, nu=nu, kernel=problem.kernel, sample_weight=problem.sample_weight
    )
    return problem, cs.solve(problem, threads=1, **options)


def audit(seed, generator=hostile_problem):
    problem, options, wild = generator(seed)
    began = time.process_time()
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", cs.ConvergenceWarning)
        try:
            problem, result = solved(problem, options)
        except Exception as error:
            return Outcome(seed, "crash", True, f"{type(error).__name__}: {error}", 0.0)
        seconds, path, fault = time.process_time() - began, Path(folder, "proof"), None
        status = type(result).__name__ if isinstance(result, Exception) else result.status
        if status not in ("NotAttainedError", "InputError"):
            fault = fault_in(result, problem, path)
        movable = isinstance(result, cs.Solution) and not result._verdict.expansion
        if movable and generator is family_problem and not fault:
            fault = fault_in(disturbed(result, np.random.default_rng(seed)), problem, path)
            fault = fault and f"once disturbed, {fault}"
    return Outcome(seed, status, not (wild or options), fault, seconds)


def main(generator, count, first=0):
    outcomes, seeds = [], range(first, first + count)
    with multiprocessing.get_context("spawn").Pool() as pool:
        for outcome in pool.imap_unordered(
            functools.partial(audit, generator=generator), seeds, 10
        ):
            outcomes.append(outcome)
            if outcome.fault or (outcome.counts and not outcome.decided):
                problem = generator(outcome.seed)[0]
                print(outcome.seed, outcome.status, outcome.fault or "", problem, flush=True)
    print(dict(collections.Counter(outcome.status for outcome in outcomes)))
    print(f"{sum(outcome.fault is not None for outcome in outcomes)} faults in {count} problems")
    kinds = KINDS if generator is family_problem else ["hard and soft margins"]
    for k, kind in enumerate(kinds):
        counted = [each.decided for each in outcomes if each.counts and each.seed % len(kinds) == k]
        print(f"{kind}: {sum(counted)} of {len(counted)} decided")
    print(f"{sum(outcome.seconds for outcome in outcomes):.0f} s of solving")


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "--family"]
    main(family_problem if "--family" in sys.argv else hostile_problem, *numbers)
