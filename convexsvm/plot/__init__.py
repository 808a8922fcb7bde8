"""Pictures of problems, solutions and solvers, on matplotlib.

Each function but `animation` draws on the Axes that it is given, or on a new pyplot figure, and
returns the Axes. None of them shows or saves the figure.
"""

# ruff: noqa: E402  The error for a missing matplotlib must come before the imports that need it.
from convexsvm import errors

errors.require("plot", "matplotlib", "Drawing")

from convexsvm.plot._analysis import comparison, influence, path
from convexsvm.plot._boundary import boundary
from convexsvm.plot._geometry import hulls, lifted
from convexsvm.plot._losses import losses, margins, probability, slack, temperature
from convexsvm.plot._trace import animation, convergence, trace

__all__ = [
    "animation",
    "boundary",
    "comparison",
    "convergence",
    "hulls",
    "influence",
    "lifted",
    "losses",
    "margins",
    "path",
    "probability",
    "slack",
    "temperature",
    "trace",
]
