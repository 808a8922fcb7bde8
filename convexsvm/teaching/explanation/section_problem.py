"""The section that says which problem it is."""

from convexsvm.common.display import counted
from convexsvm.problem.kernels import functions as kernels
from convexsvm.problem.kernels.functions import parameters_as_given
from convexsvm.problem.objective import losses
from convexsvm.problem.objective.penalties import L1
from convexsvm.teaching.explanation.document import Block, Heading, Paragraph, Quoted, Table
from convexsvm.teaching.explanation.numerals import added, number, times
from convexsvm.teaching.explanation.statement import Statement

_LOSSES = {
    losses.Hinge: "max(0, 1 − m)",
    losses.TMargin: "max(0, 1 − m/t)",
    losses.Perceptron: "max(0, −m)",
    losses.Squared: "(1 − m)²",
    losses.SquaredHinge: "max(0, 1 − m)²",
    losses.Exponential: "exp(−m/T)",
    losses.Logistic: "log(1 + exp(−m))",
}


def problem_section(s: Statement) -> list[Block]:
    """Describe the data and the problem that is posed on them."""
    form = s.form
    n = s.form.n
    shape = counted(n, "row")
    if not isinstance(form.kernel, kernels.Precomputed):
        shape += f" and {counted(form.d, 'feature')}"
    classes = [
        (f"${name}$", Quoted(label), f"{(form.y == sign).sum():,}")
        for sign, name, label in zip((-1, 1), ("−1", "+1"), s.problem.classes, strict=True)
    ]
    facts = [] if form.linear else [("kernel", _kernel(s))]
    facts += [] if form.hard else [("loss", _loss(form.loss))]
    facts += [] if s.plain else [("penalty", _penalty(s))]
    facts += [] if form.hard else [("constants", _constants(s))]
    text = (
        f"A {'hard' if form.hard else 'soft'} margin on {shape}, numbered from 0. The margin "
        f"of row $i$ is $mᵢ = {s.margin}$, which is positive if the row is classified correctly."
    )
    tables = [Table("rlr", ("$y$", "label", "rows"), classes), Table("ll", (), facts)]
    return [Heading("The problem"), Paragraph(text), *(table for table in tables if table.rows)]


def _kernel(s: Statement) -> str:
    kernel = s.form.kernel
    value = "Kᵢⱼ = φ(xᵢ)·φ(xⱼ)"
    if type(kernel) is kernels.Polynomial:
        gamma, coef0 = map(s.as_shown, parameters_as_given(kernel))
        base = added(times(gamma, "xᵢ·xⱼ"), number(coef0) if coef0 else "")
        return f"${value} = ({base})^{kernel.degree}$"
    if isinstance(kernel, kernels.RBF | kernels.Laplacian):
        norm = "‖xᵢ − xⱼ‖²" if isinstance(kernel, kernels.RBF) else "‖xᵢ − xⱼ‖₁"
        return f"${value} = exp({times(-kernel.gamma, norm)})$"
    return f"${value}$, from your {'matrix' if type(kernel) is kernels.Precomputed else 'function'}"


def _loss(loss: losses.Loss) -> str:
    if type(loss) not in _LOSSES:
        return Quoted(loss)
    formula = f"$ℓ(m) = {_LOSSES[type(loss)]}$"
    if isinstance(loss, losses.TMargin):
        return f"{formula}, with $t = {number(loss.t)}$"
    if isinstance(loss, losses.Exponential):
        return f"{formula}, with $T = {number(loss.temperature)}$"
    return formula


def _penalty(s: Statement) -> str:
    if s.unpenalised or s.own_penalty:
        return "none" if s.unpenalised else "$Ω(w)$, your function"
    if type(s.problem.penalty) is L1:
        return "$Ω(w) = ‖w‖₁$"
    return f"$Ω(w) = ρ‖w‖₁ + ½(1 − ρ)‖w‖²$, with $ρ = {number(s.problem.penalty.l1)}$"


def _constants(s: Statement) -> str:
    name, total = ("n", s.form.n) if s.weights is None else ("S", s.weights.sum())
    size = f"${name} = {'Σᵢ sᵢ = ' if name == 'S' else ''}{number(total)}$"
    if s.unpenalised:
        return size
    two = int(s.problem.penalty.factor)
    lam = number(s.scale.ratio / two)
    C = number(1 / (s.scale.ratio * total))
    return f"{size}, $λ = {lam}$, $C = 1/({'2' if two == 2 else ''}λ{name}) = {C}$".replace(
        "= ≈", "≈ "
    )
