"""From the flags to an estimator, and to the problem that it poses."""

import math
from argparse import Namespace
from dataclasses import replace
from typing import Any, cast

import numpy as np

import convexsvm
from convexsvm.cli.data import TrainingFile, split_list
from convexsvm.errors import InputError
from convexsvm.estimators import inputs
from convexsvm.files.data.cells import key, number
from convexsvm.files.data.layout import Layout
from convexsvm.files.data.request import listed, printable, quoted
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.parallel import on_terminal
from convexsvm.problem import checks
from convexsvm.problem.penalties import ElasticNet, as_penalty
from convexsvm.problem.svm import Problem, restated

_ESTIMATORS = {  # By the task, and by whether there is a ν.
    ("classification", False): "ConvexSVC",
    ("classification", True): "ConvexNuSVC",
    ("regression", False): "ConvexSVR",
    ("regression", True): "ConvexNuSVR",
    ("one_class", True): "ConvexOneClassSVM",
}


def settle_flags(options: Namespace) -> None:
    """Refuse what contradicts itself, and fill in the defaults that depend on the task."""
    _check_task(options)
    _settle_tuning(options)
    options.task = options.task or "classification"
    options.kernel = options.kernel or ("rbf" if options.task == "one_class" else "linear")
    options.loss = options.loss or "hinge"
    options.multi_class = options.multi_class or "ovo"
    if options.task == "one_class" and options.nu is None:
        options.nu = convexsvm.ConvexOneClassSVM.nu
    if options.task == "regression" and options.nu is None and options.epsilon is None:
        options.epsilon = convexsvm.ConvexSVR.epsilon
    _check_terms(options)


def _check_task(options: Namespace) -> None:
    if options.epsilon is not None and options.task != "regression":
        raise InputError("--epsilon needs --regression.")
    if options.task is None and options.nu is None:
        return
    of_classes = ["multi_class", "class_weight", "probability"]
    flag, foreign = {
        "regression": ("--regression", ["hard", "loss", *of_classes]),
        "one_class": ("--one-class", ["C", "lam", "hard", "loss", "cv", *of_classes]),
        None: ("--nu", ["C", "lam", "hard", "loss", "cv"]),
    }[options.task]
    for name in foreign:
        if getattr(options, name) is not None and getattr(options, name) is not False:
            reason = ", which has no C to choose" if name == "cv" else ""
            raise InputError(f"--{name.replace('_', '-')} does not go with {flag}{reason}.")
    if options.penalty != "l2":
        raise InputError(f"{flag} takes only the l2 penalty. Leave out --penalty.")


def _check_terms(options: Namespace) -> None:
    takes = kernel_settings(options, 1)
    for name in ("gamma", "degree", "coef0"):
        if getattr(options, name) is not None and name not in takes:
            raise InputError(f"--{name} has no meaning for the {options.kernel} kernel.")
    if options.kernel == "precomputed" and options.scale != "none":
        raise InputError("Scaled columns would no longer be a kernel. Leave out --scale.")
    if options.hard and (options.class_weight or options.sample_weight is not None):
        raise InputError("A hard margin has no losses to weigh. Leave out the weights, or --hard.")
    if options.l1_ratio is not None and options.penalty != "elastic_net":
        raise InputError("--l1-ratio needs --penalty elastic_net.")
    if options.hard and options.loss != "hinge":
        raise InputError("A hard margin has no loss. Leave out --loss or --hard.")
    if options.penalty == "none" and (options.hard or (options.C, options.lam) != (None, None)):
        raise InputError("--penalty none takes none of --C, --lam and --hard.")
    if options.lam is not None:
        checks.number("lam", options.lam)


def _settle_tuning(options: Namespace) -> None:
    """Move the lists to `options.grid`, and leave the least of each in its place."""
    lists = {name: getattr(options, name) for name in ("C", "gamma", "epsilon")}
    options.grid = {name: sorted(set(values)) for name, values in lists.items() if values}
    if math.inf in options.grid.get("C", ()):
        raise InputError("--C must be finite. For a hard margin, use --hard.")
    for name, values in options.grid.items():
        least, *_ = (checks.number(name, each, positive=name != "epsilon") for each in values)
        setattr(options, name, least)
        if len(values) > 1 and options.cv is None:
            raise InputError(
                f"--{name} has several values, and only fit --cv can choose among them. A decimal "
                "is written as 0.5."
            )
    if options.cv is None:
        for name in ("scoring", "groups", "time_series"):
            if vars(options).get(name):
                raise InputError(f"--{name.replace('_', '-')} needs --cv.")
        return
    checks.count("cv", options.cv, least=2)
    if options.hard or options.penalty == "none":
        raise InputError("--cv works on C, which --hard and --penalty none do not have.")


def kernel_settings(options: Namespace, n_features: int) -> dict[str, Any]:
    """The kernel's own parameters, with their defaults filled in."""
    gamma = {"gamma": 1 / n_features}
    defaults = {"linear": {}, "precomputed": {}, "poly": {**gamma, "degree": 3, "coef0": 1.0}}
    return {
        name: default if getattr(options, name) is None else getattr(options, name)
        for name, default in defaults.get(options.kernel, gamma).items()
    }


def penalty(options: Namespace) -> Any:
    """The penalty that the flags name."""
    if options.l1_ratio is not None:
        return ElasticNet(options.l1_ratio)
    return None if options.penalty == "none" else options.penalty


def converted(strength: float, options: Namespace, training: TrainingFile) -> float:
    """C from λ, or λ from C."""
    n, d = training.X.shape
    weights = row_weights(options, training)
    total = n if weights is None else weights.sum()
    if total == 0:
        raise InputError("Every row has the weight 0.")
    return float(1 / (as_penalty(penalty(options), d).factor * total * strength))


def strength(options: Namespace, training: TrainingFile) -> float:
    """C, which is infinite for a hard margin and with no penalty."""
    if options.hard or options.penalty == "none":
        return math.inf
    return options.C or 1.0 if options.lam is None else converted(options.lam, options, training)


def unit_of_C(options: Namespace, training: TrainingFile) -> float:
    """The C that suits the rows as 1 suits a classifier on standardised features."""
    weights = inputs.row_weights(training.data.sample_weight, training.X.shape[0])
    unit = inputs.gamma_value("scale", training.X, weights) if options.kernel == "linear" else 1.0
    z = np.asarray(training.data.y)
    if options.task != "regression" or not np.ptp(z[weights > 0]):
        return unit
    return unit * math.sqrt(np.cov(z, aweights=weights, ddof=0))  # C bounds α, in the units of z.


def pose(options: Namespace, training: TrainingFile) -> Problem:
    """The one problem that the flags' estimator poses, with its classes as they were spelled."""
    model = estimator(options, training)
    given = training.named_rows(), training.fitted_labels(), training.data.sample_weight
    batch = model._pose(model._read(*given))
    if training.classes:
        batch = replace(batch, labels=np.unique(training.labels()))
    # λ is given as it was typed, since a round trip through C could round it.
    problem = batch.problem(0)
    return cast(Problem, restated(problem, lam=options.lam) if options.lam else problem)


def estimator(options: Namespace, training: TrainingFile) -> Any:
    """The estimator that the flags describe, not yet fitted. A flag sets its namesake."""
    kind = getattr(convexsvm, _ESTIMATORS[options.task, options.nu is not None])
    terms = vars(options) | kernel_settings(options, training.X.shape[1])
    terms = {name: value for name, value in terms.items() if value is not None}
    terms |= {"C": strength(options, training), "penalty": penalty(options)}
    if options.class_weight == ["balanced"]:  # The estimator balances each fold again.
        terms["class_weight"] = "balanced"
    elif (factors := class_weights(options, training)) is not None:
        labels = np.unique(training.fitted_labels()).tolist()
        terms["class_weight"] = dict(zip(labels, factors.tolist(), strict=True))
    names = kind().get_params().keys() & terms.keys()
    return kind(**{name: terms[name] for name in names}, verbose=on_terminal())


def class_weights(options: Namespace, training: TrainingFile) -> Floats | None:
    """A factor for each class, in order, or None without --class-weight."""
    if options.class_weight is None:
        return None
    if options.class_weight == ["balanced"]:
        weights = inputs.row_weights(training.data.sample_weight, len(training.positions))
        classes = np.array(training.classes)
        return inputs.class_weights("balanced", classes, training.positions, weights)
    factors = dict[int, float]()
    for entry in split_list(options.class_weight):
        name, equals, text = entry.rpartition("=")  # A class may be called >=50K.
        factor = number(text, ".")
        if not equals or factor is None or not 0 < factor < math.inf:
            raise InputError(
                "--class-weight takes 'balanced', or CLASS=WEIGHT with a positive weight, not "
                f"{quoted(entry)}."
            )
        place = _place_of(name.strip(), training.data.layout)
        if place in factors:
            raise InputError(f"--class-weight has the class {quoted(name)} twice.")
        factors[place] = factor
    return np.array([factors.get(place, 1.0) for place in range(len(training.classes))])


def _place_of(name: str, layout: Layout) -> int:
    """The class's place, by any spelling that the reader would have merged with it."""
    for place, spelling in enumerate(layout.classes):
        is_same_number = layout.class_values and number(name, ".") == layout.class_values[place]
        if is_same_number or key(name, layout.merge) == key(spelling, layout.merge):
            return place
    raise InputError(
        f"There is no class {quoted(name)}. Give --class-weight some of: "
        f"{listed([quoted(each) for each in layout.classes], 20)}."
    )


def row_weights(options: Namespace, training: TrainingFile) -> Floats | None:
    """Each row's own weight times its class's, or None if neither is given."""
    given, factors = training.data.sample_weight, class_weights(options, training)
    if factors is None:
        return given
    return factors[training.positions] * (1.0 if given is None else given)


def settings(options: Namespace, training: TrainingFile, C: float | None) -> dict[str, Any]:
    """The problem's facts for JSON. C is None along a path, and if ν takes its place."""
    facts = {"kernel": options.kernel, **kernel_settings(options, training.X.shape[1])}
    loss = "epsilon_insensitive" if options.task == "regression" else options.loss
    facts |= {"loss": loss, "penalty": options.penalty, "scale": options.scale}
    facts |= {"nu": options.nu, "epsilon": options.epsilon, "sample_weight": options.sample_weight}
    facts = {name: value for name, value in facts.items() if value is not None}
    if options.penalty == "elastic_net":
        facts["l1_ratio"] = 0.5 if options.l1_ratio is None else options.l1_ratio
    if (factors := class_weights(options, training)) is not None:
        facts["class_weight"] = dict(zip(training.classes, factors.tolist(), strict=True))
    if options.probability:
        facts["probability"] = True
    if C is not None:
        lam = options.lam or converted(C, options, training)
        facts |= {"hard": options.hard, "C": C, "lam": None if options.hard else lam}
    return facts


def describe(facts: dict[str, Any]) -> str:
    """The same facts in one line."""
    parts = [f"{facts['kernel']} kernel"]
    numbers = "gamma", "degree", "coef0", "nu", "epsilon"
    parts += [f"{name} = {facts[name]:.6g}" for name in numbers if name in facts]
    if facts["loss"] not in ("hinge", "epsilon_insensitive"):
        parts.append(f"{facts['loss']} loss")
    if facts["penalty"] != "l2":
        parts.append(f"penalty: {facts['penalty']}")
    if "l1_ratio" in facts:
        parts.append(f"l1 ratio = {facts['l1_ratio']:g}")
    if facts.get("hard"):
        parts.append("hard margin")
    elif facts.get("lam"):
        parts.append(f"lam = {facts['lam']:.6g} (C = {facts['C']:.6g})")
    if "class_weight" in facts:
        each = [
            f"{printable(name)} × {factor:.4g}" for name, factor in facts["class_weight"].items()
        ]
        parts.append(f"class weights ({listed(each)})")
    if "sample_weight" in facts:
        parts.append(f"weights from column {quoted(facts['sample_weight'])}")
    return ", ".join([*parts, f"scaling: {facts['scale']}"])
