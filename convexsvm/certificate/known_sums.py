"""Kernel sums that the certificate has measured once, carried over to a problem on other rows.

After a small change in the rows, most coefficients β are still at their bounds. Then Kβ is the old
sum plus K(β − old β), which reads only the columns that changed. The error bounds of the two parts
add up, so the margins are as rigorous as those of a whole pass over K.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import KernelSums, inner_products, kernel_sums
from convexsvm.numerics.arrays import EPS, Floats, Indices, is_dense, slices, take_rows
from convexsvm.problem.form import Form
from convexsvm.problem.inputs import shifted

# Tuning: the bounds widen with each change. Beyond this share of `tol`, they are measured afresh.
_MOST_ROUNDING = 0.75
_ENTRIES_AT_ONCE = 2**16  # Tuning: so many are compared within the cache.


@dataclass(frozen=True, eq=False)
class KnownSums:
    """K @ beta on every term.

    Attributes:
        tight: Whether the error bounds leave room for a proof. If not, the sums serve only a start.
    """

    beta: Floats
    sums: KernelSums
    tight: bool = True

    def at(self, form: Form, beta: Floats, rows: Indices) -> KernelSums:
        """What `kernel_sums` gives for another beta."""
        known = KernelSums(*(part[rows] for part in self.sums))
        return _added(known, kernel_sums(form, beta - self.beta, rows))


def _added(known: KernelSums, change: KernelSums) -> KernelSums:
    """The total. Its bounds include this addition, and one rounding of the change's beta."""
    values, sizes, error = map(np.add, known, change)
    more = rounding.gamma(2) * (np.abs(values) + change.sizes)
    return KernelSums(values, sizes, error + more)


def carried_sums(
    old: Form, verdict: Verdict, before: Indices, new: Form, now: Indices, tol: float
) -> KnownSums | None:
    """The sums of an old verdict's model on the new terms, or None if they are of no use there.

    The old terms `before` should be the new terms `now`. The model loses its other terms.
    """
    margins, certificate = verdict.margins, verdict.certificate
    if not (new.kernel.translation_invariant and new.kernel == old.kernel):
        return None
    if not (np.isfinite(margins.error).all() and _same_points(old, before, new, now)):
        return None
    room = _MOST_ROUNDING * tol * abs(certificate.primal)
    tight = certificate.primal - certificate.dual - certificate.gap <= room < np.inf
    measured = _measured(old, verdict)
    others = measured.beta.copy()
    others[before] = 0.0
    on_kept = KernelSums(*(part[before] for part in measured.sums))
    kept = _added(on_kept, kernel_sums(old, -others, before))

    beta, sums = np.zeros(new.n), np.empty((len(kept), new.n))
    beta[now], sums[:, now] = measured.beta[before], kept
    added = np.delete(np.arange(new.n), now)
    sums[:, added] = kernel_sums(new, beta, added)
    return KnownSums(beta, KernelSums(*sums), tight)


def _measured(form: Form, verdict: Verdict) -> KnownSums:
    """The sums that a verdict's margins hold, for a β that is the multipliers if it can be."""
    model, margins = verdict.classifier, verdict.margins
    values, error = inner_products(form, model, margins)
    beta, sizes = model.coefficients, margins.resolution / EPS

    # Polishing may have scaled the model up by a few roundings, which moves every β off its bound.
    alpha = form.y * verdict.multipliers[: form.n]
    factor = np.abs(beta).max() / (np.abs(alpha).max() or 1.0)
    if factor > 1 and (np.abs(beta / factor - alpha) <= 2 * EPS * np.abs(alpha)).all():
        more = rounding.gamma(8) * sizes  # For that mismatch, and for the two divisions.
        beta, values = alpha, values / factor
        error = error + more
    return KnownSums(beta, KernelSums(values, sizes, error))


def _same_points(old: Form, before: Indices, new: Form, now: Indices) -> bool:
    """Whether the rows are equal. Putting their centres back rounds nothing."""
    if old.d != new.d or is_dense(old.X) != is_dense(new.X):
        return False
    for part in slices(len(now), _ENTRIES_AT_ONCE // old.d + 1 if is_dense(old.X) else old.n):
        A = shifted(take_rows(old.X, before[part]), old.centre)
        B = shifted(take_rows(new.X, now[part]), new.centre)
        if (A != B).max():
            return False
    return True
