"""Exact support vector machines, with a proof of optimality.

Names are imported when first used, so that `import convexsvm` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convexsvm.analysis.audit import Audit as Audit
    from convexsvm.analysis.audit import audit as audit
    from convexsvm.analysis.certify import certify as certify
    from convexsvm.analysis.compare import Comparison as Comparison
    from convexsvm.analysis.compare import ComparisonRow as ComparisonRow
    from convexsvm.analysis.compare import compare as compare
    from convexsvm.analysis.cross_check import CrossCheck as CrossCheck
    from convexsvm.analysis.cross_check import cross_check as cross_check
    from convexsvm.analysis.error_bound import ErrorBound as ErrorBound
    from convexsvm.analysis.error_bound import error_bound as error_bound
    from convexsvm.analysis.leave_one_out import LeaveOneOut as LeaveOneOut
    from convexsvm.analysis.leave_one_out import leave_one_out as leave_one_out
    from convexsvm.certificate.gap import Certificate as Certificate
    from convexsvm.certificate.support import Support as Support
    from convexsvm.driver import solve as solve
    from convexsvm.engines.subgradient import History as History
    from convexsvm.engines.subgradient import Subgradient as Subgradient
    from convexsvm.errors import ConvergenceWarning as ConvergenceWarning
    from convexsvm.errors import ConvexSVMError as ConvexSVMError
    from convexsvm.errors import InfeasibleConstraintsError as InfeasibleConstraintsError
    from convexsvm.errors import InputError as InputError
    from convexsvm.errors import NotAttainedError as NotAttainedError
    from convexsvm.errors import NoTrainingDataError as NoTrainingDataError
    from convexsvm.errors import NotSeparableError as NotSeparableError
    from convexsvm.estimators.softmax import SoftmaxClassifier as SoftmaxClassifier
    from convexsvm.estimators.svc import ConvexSVC as ConvexSVC
    from convexsvm.estimators.svc_cv import ConvexSVCCV as ConvexSVCCV
    from convexsvm.features import ReLUFeatures as ReLUFeatures
    from convexsvm.features import SinusoidFeatures as SinusoidFeatures
    from convexsvm.features import feature_kernel as feature_kernel
    from convexsvm.forms import formulate as formulate
    from convexsvm.io.file_model import FileModel as FileModel
    from convexsvm.io.libsvm_model import export_libsvm as export_libsvm
    from convexsvm.io.saving import load as load
    from convexsvm.io.saving import save as save
    from convexsvm.model.kernels import RBF as RBF
    from convexsvm.model.kernels import Laplacian as Laplacian
    from convexsvm.model.kernels import Linear as Linear
    from convexsvm.model.kernels import Polynomial as Polynomial
    from convexsvm.model.loss_properties import LossProperties as LossProperties
    from convexsvm.model.loss_properties import describe_loss as describe_loss
    from convexsvm.model.losses import Exponential as Exponential
    from convexsvm.model.losses import Hinge as Hinge
    from convexsvm.model.losses import Logistic as Logistic
    from convexsvm.model.losses import Loss as Loss
    from convexsvm.model.losses import Perceptron as Perceptron
    from convexsvm.model.losses import Squared as Squared
    from convexsvm.model.losses import SquaredHinge as SquaredHinge
    from convexsvm.model.losses import TMargin as TMargin
    from convexsvm.model.losses import ZeroOne as ZeroOne
    from convexsvm.model.penalties import ElasticNet as ElasticNet
    from convexsvm.model.problems import HardSVM as HardSVM
    from convexsvm.model.problems import SoftSVM as SoftSVM
    from convexsvm.paths.path import path as path
    from convexsvm.paths.result import Breakpoint as Breakpoint
    from convexsvm.paths.result import Path as Path
    from convexsvm.programs.formulation import Formulation as Formulation
    from convexsvm.reading.dataset import Dataset as Dataset
    from convexsvm.reading.layout import Layout as Layout
    from convexsvm.reading.reader import read_data as read_data
    from convexsvm.softmax.problem import Softmax as Softmax
    from convexsvm.softmax.solution import SoftmaxSolution as SoftmaxSolution
    from convexsvm.solution import RawResult as RawResult
    from convexsvm.solution import Solution as Solution
    from convexsvm.teaching.exercises import Feedback as Feedback
    from convexsvm.teaching.exercises import check as check
    from convexsvm.teaching.explain import Explanation as Explanation
    from convexsvm.teaching.explain import explain as explain
    from convexsvm.teaching.rational import RationalSolution as RationalSolution
    from convexsvm.teaching.rational import rational as rational

__version__ = "0.1.0"

_EXPORTS = {
    "analysis.audit": ["Audit", "audit"],
    "analysis.certify": ["certify"],
    "analysis.compare": ["Comparison", "ComparisonRow", "compare"],
    "analysis.cross_check": ["CrossCheck", "cross_check"],
    "analysis.error_bound": ["ErrorBound", "error_bound"],
    "analysis.leave_one_out": ["LeaveOneOut", "leave_one_out"],
    "certificate.gap": ["Certificate"],
    "certificate.support": ["Support"],
    "driver": ["solve"],
    "engines.subgradient": ["History", "Subgradient"],
    "errors": [
        "ConvergenceWarning",
        "ConvexSVMError",
        "InfeasibleConstraintsError",
        "InputError",
        "NoTrainingDataError",
        "NotAttainedError",
        "NotSeparableError",
    ],
    "estimators.softmax": ["SoftmaxClassifier"],
    "estimators.svc": ["ConvexSVC"],
    "estimators.svc_cv": ["ConvexSVCCV"],
    "features": ["ReLUFeatures", "SinusoidFeatures", "feature_kernel"],
    "forms": ["formulate"],
    "io.file_model": ["FileModel"],
    "io.libsvm_model": ["export_libsvm"],
    "io.saving": ["load", "save"],
    "model.kernels": ["RBF", "Laplacian", "Linear", "Polynomial"],
    "model.loss_properties": ["LossProperties", "describe_loss"],
    "model.losses": [
        "Exponential",
        "Hinge",
        "Logistic",
        "Loss",
        "Perceptron",
        "Squared",
        "SquaredHinge",
        "TMargin",
        "ZeroOne",
    ],
    "model.penalties": ["ElasticNet"],
    "model.problems": ["HardSVM", "SoftSVM"],
    "paths.path": ["path"],
    "paths.result": ["Breakpoint", "Path"],
    "programs.formulation": ["Formulation"],
    "reading.dataset": ["Dataset"],
    "reading.layout": ["Layout"],
    "reading.reader": ["read_data"],
    "softmax.problem": ["Softmax"],
    "softmax.solution": ["SoftmaxSolution"],
    "solution": ["RawResult", "Solution"],
    "teaching.exercises": ["Feedback", "check"],
    "teaching.explain": ["Explanation", "explain"],
    "teaching.rational": ["RationalSolution", "rational"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("plot", "theory"):
            return importlib.import_module(f"convexsvm.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'convexsvm' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"convexsvm.{_HOMES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
