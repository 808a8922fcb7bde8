"""A solve's status. `award_status` is the only function in the package that decides one."""

from __future__ import annotations

import math
from typing import Literal

from convexsvm.certificate.gap import Certificate
from convexsvm.engines.base import Run

Status = Literal["optimal", "inaccurate", "time_limit", "iteration_limit", "uncertified", "local"]


def award_status(
    certificate: Certificate,
    run: Run,
    opinion: str,
    *,
    certifiable: bool = True,
    convex: bool = True,
) -> Status:
    """The status of a finished solve. Only the certificate can make it "optimal".

    Args:
        opinion: The engine's own status. It matters only where the certificate falls short.
        certifiable: False for a convex problem whose dual the package does not know.
        convex: False for a problem that has only local solutions.
    """
    if certificate.proves(run.tol):
        return "optimal"
    if not convex and opinion == "converged":
        return "local"
    if run.stopped_by is not None and not run.stalled:
        return run.stopped_by
    if not certifiable and opinion == "optimal" and math.isfinite(certificate.primal):
        return "uncertified"
    return "iteration_limit" if opinion == "user_limit" else "inaccurate"


def is_success(status: str) -> bool:
    """Whether a solve ended as well as its kind of problem allows."""
    return status in ("optimal", "uncertified", "local")
