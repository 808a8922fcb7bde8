"""Explanations are read back from their text, as a student would read them."""

import functools
import re
import shutil
import subprocess
import unicodedata
from xml.etree import ElementTree

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import SET_A, SET_B, blobs, quietly
from scipy import sparse

import convexsvm as cs

X = np.array([[0, 1], [1, 0.5], [2, -1], [3, 2], [-1.5, 0.25]])
Y = np.array([-1, 1, -1, 1, -1])
WEIGHTS = np.array([1, 2, 0.5, 1.5, 1])
BUMP = [1, 2, 4, 5, 6], [1, 1, -1, -1, 1]
CONVENTIONS = ["mean", "textbook"]
HOSTILE = ["<script>&</td>", "$5_%#{\\input}~^\n\x1b[é猫²"]


def limits(v):
    return [v.w[1] <= 0.1, v.w[0] + 2 * v.b == -0.5]


def soft(**options):
    return cs.SoftSVM(X, Y, C=2, **options)


class Power(cs.Loss):
    def value(self, margins):
        return np.maximum(1 - margins, 0) ** 1.5

    def expression(self, margins):
        return cp.pos(1 - margins) ** 1.5


class Steep(cs.Loss):
    """Twice the hinge, with no curvature."""

    def value(self, margins):
        return 2 * np.maximum(1 - margins, 0)

    def subgradient(self, margins):
        return -2.0 * (margins < 1)

    def conjugate(self, slopes):
        return slopes


LINEAR = {
    "hinge": soft(),
    "weights": soft(sample_weight=WEIGHTS),
    "origin": soft(intercept=False),
    "constraints": soft(constraints=limits),
    "l1": soft(penalty="l1"),
    "elastic": soft(penalty=cs.ElasticNet(0.25), sample_weight=WEIGHTS),
    "none": cs.SoftSVM(X, Y, penalty=None, constraints=limits),
    "t_margin": soft(loss=cs.TMargin(2), sample_weight=WEIGHTS),
    "perceptron": soft(loss="perceptron", constraints=limits),
    "logistic": soft(loss="logistic", sample_weight=WEIGHTS),
    "squared": soft(loss="squared", constraints=limits),
    "squared_hinge": soft(loss="squared_hinge", penalty="l1"),
    "exponential": soft(loss=cs.Exponential(2)),
    "hard": cs.HardSVM(X, Y),
    "hard_l1": cs.HardSVM(X, Y, penalty="l1"),
    "hard_elastic": cs.HardSVM(X, Y, penalty="elastic_net"),
}
CERTIFIED = LINEAR | {
    "rbf": soft(kernel=cs.RBF(0.5)),
    "polynomial": cs.HardSVM(X, Y, kernel=cs.Polynomial(2), intercept=False),
    "precomputed": cs.SoftSVM(X @ X.T, Y, C=1, kernel="precomputed", loss="logistic"),
    "function": soft(kernel=lambda A, B: A @ B.T + 1),
    "sparse": cs.SoftSVM(sparse.csr_array(X), Y, lam=1e-7),
    "kinked": soft(loss=Steep()),
    "weightless": soft(loss="logistic", sample_weight=[1, 1, 0, 1, 1]),
}
UNCERTIFIED = {
    "own_loss": soft(loss=Power(), constraints=limits),
    "own_penalty": soft(penalty=lambda w: cp.norm(w, "inf")),
    "own_set": soft(constraints=lambda v: [cp.norm(v.w) <= 0.3]),
}


@functools.cache
def solved(name):
    return cs.solve((CERTIFIED | UNCERTIFIED)[name])


@functools.cache
def explained(name, convention):
    return cs.explain(solved(name), convention=convention)


def section(explanation, title):
    parts = re.split(r"^(.+)\n=+\n", explanation.text, flags=re.MULTILINE)
    return parts[parts.index(title) + 1]


def cells(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines() if line[:2] == "  "]


def value(text):
    return float(text.replace("−", "-"))


def fact(explanation, name):
    return next(
        value(row[1]) for row in cells(section(explanation, "The solution")) if row[0] == name
    )


def column(text, title):
    header, *rows = cells(text)
    return [
        row[next(at for at, name in enumerate(header) if name.startswith(title))] for row in rows
    ]


def prices(explanation):
    return np.array(list(map(value, column(section(explanation, "The points"), "multiplier"))))


def residuals(explanation):
    rows = cells(section(explanation, "The KKT conditions"))[1:]
    return {says: size if size == "not measured" else value(size) for _, says, size in rows}


def printed(explanation, title):
    """The formulas with the data's numbers, one to a line, each after its keyword."""
    text = re.sub(r"\n {18}", " ", re.split(r"numbers:\n\n", section(explanation, title))[1])
    lines, keyword = [], None
    for line in text.strip("\n").splitlines():
        keyword = line[:14].strip() or keyword
        lines.append((keyword, line[14:]))
    return lines


def as_python(formula):
    for old, new in [
        (r"‖(.)‖²", r"cp.sum_squares(\1)"),
        (r"‖w‖₁", "cp.norm1(w)"),
        (r"Σⱼ max\(0, \|vⱼ\| − (\S+)\)²", r"cp.sum_squares(cp.pos(cp.abs(v)-\1))"),
        (r"Σᵢ cᵢℓ\*\(−(.)ᵢ/cᵢ\)", r"c@conjugate(-\1/c)"),
        (r"\|vⱼ\|", "cp.abs(v)"),
        (r"(?<=[₀-₉])(?=[\[ξ])", "*"),
        (r"\[", "("),
        (r"\]", ")"),
        (r"[₀-₉]+", lambda run: f"[{unicodedata.normalize('NFKC', run[0])}]"),
        (r"(?<=[\d)]) (?=[\w(])", "*"),
        (r"(^| )\+\(", r"\1("),
    ]:
        formula = re.sub(old, new, formula)
    return formula.translate(str.maketrans({"−": "-", "ᵢ": "", "ₖ": "[0]", "ℓ": "loss"}))


def solve_as_printed(explanation, title, problem):
    names = {name: cp.Variable(5) for name in "ξzμa"} | {name: cp.Variable(2) for name in "wvν"}
    loss = getattr(problem, "loss", cs.Hinge())
    names |= {"b": cp.Variable(), "cp": cp, "loss": loss.expression}
    names["conjugate"] = loss.conjugate_expression
    (sense, objective), *lines = printed(explanation, title)
    if lines[-1][1].startswith("c"):
        names["c"] = np.ones(5) * eval(lines.pop()[1].split("=")[1])
    constraints = []
    for _, line in lines:
        sides = re.split(" ([≤≥=]) ", line)
        for left, sign, right in zip(sides[::2], sides[1::2], sides[2::2], strict=False):
            relation = {"≤": "<=", "≥": ">=", "=": "=="}[sign]
            constraints.append(eval(as_python(left) + relation + as_python(right), names))
    goal = cp.Minimize if sense == "minimise" else cp.Maximize
    return cp.Problem(goal(eval(as_python(objective), names)), constraints).solve("CLARABEL")


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("name", LINEAR)
def test_the_printed_program_and_dual_have_the_printed_optimum(name, convention):
    explanation = explained(name, convention)
    for title in ("The program", "The dual"):
        optimum = solve_as_printed(explanation, title, LINEAR[name])
        assert optimum == pytest.approx(fact(explanation, "objective"), rel=2e-5, abs=1e-7)


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("name", ["hinge", "weights", "origin", "l1", "none", "t_margin"])
def test_the_printed_hinge_form_is_the_objective(name, convention):
    explanation, solution = explained(name, convention), solved(name)
    text = section(explanation, "From slack to hinge")
    formula = " ".join(line[14:] for line in text.split("\n\n")[3].splitlines())
    total = eval(as_python(formula), {"w": solution.w, "b": solution.b, "cp": cp})
    assert getattr(total, "value", total) == pytest.approx(fact(explanation, "objective"), rel=1e-5)


def test_each_slack_of_set_b_rests_on_its_higher_floor():
    problem = cs.SoftSVM([0, 1, 2, 3, 6], [-1, 1, -1, 1, 1], C=1)
    table = section(cs.explain(cs.rational(problem)), "From slack to hinge").split("below:")[1]
    assert column(table, "1 − mᵢ") == ["0", "4/3", "4/3", "0", "−2"]
    assert column(table, "least") == ["0", "4/3", "4/3", "0", "0"]
    assert column(table, "tight") == ["both", "ξᵢ ≥ 1 − mᵢ", "ξᵢ ≥ 1 − mᵢ", "both", "ξᵢ ≥ 0"]


@pytest.mark.parametrize(
    "problem",
    [
        *(
            CERTIFIED[name]
            for name in ("weights", "origin", "t_margin", "hard", "rbf", "polynomial")
        ),
        cs.SoftSVM(X + 100, Y, C=2),
    ],
)
def test_the_printed_equations_determine_the_answer(problem):
    solution = cs.solve(problem)
    text = re.sub(r"\n {18}", " ", section(cs.explain(solution), "Deriving the answer"))
    alpha, b = cp.Variable(5), cp.Variable()
    equations = [
        eval(as_python(formula).replace("=", "=="), {"α": alpha, "b": b})
        for formula in re.findall(r"^  (?:row \d|balance) +(.*)", text, flags=re.MULTILINE)
    ]
    cp.Problem(cp.Minimize(0), equations).solve("HIGHS")
    free = list(map(int, re.findall(r"^  row (\d)", text, flags=re.MULTILINE)))
    assert set() < set(free) <= set(solution.support.on_margin)
    assert alpha.value[free] == pytest.approx(solution.alpha[free], abs=1e-4)
    assert (b.value or 0) == pytest.approx(solution.b, rel=1e-4, abs=1e-4)


def test_set_b_is_derived_by_hand():
    text = section(cs.explain(cs.rational(cs.SoftSVM(*SET_B, C=1))), "Deriving the answer")
    lines = cells(text)
    assert [row[-1] for row in lines[1:4]] == ["none", "0, 3", "1, 2"]
    assert lines[4:] == [
        ["row 0", "b = −1"],
        ["row 3", "9 α₃ + b = 4"],
        ["balance", "α₀ + α₃ = 0"],
        ["α₀ = −5/9"],
        ["α₃ = 5/9"],
        ["w = −5/9 × 0 + 1 × 1 − 1 × 2 + 5/9 × 3 = 2/3"],
        ["b = y₀ − w·x₀ = −1 − 0 = −1"],
    ]


def test_the_dual_names_the_theorems_that_it_uses():
    text = " ".join(section(explained("hinge", "textbook"), "The dual").split())
    assert all(name in text for name in ("weak duality", "strong duality", "Slater's condition"))


def test_with_no_free_row_b_is_only_bounded():
    assert "−1 ≤ b ≤ 0.6" in cs.explain(cs.SoftSVM([0, 2], [-1, 1], C=0.1)).text


def test_a_polynomial_score_is_multiplied_out():
    # The parabola through the margins at 2, 5 and 6.
    exact = cs.rational(cs.HardSVM(*BUMP, kernel=cs.Polynomial(2)))
    assert "f(u) = (2/3) u₀² − (16/3) u₀ + 9\n" in cs.explain(exact).text
    xor = cs.HardSVM([[1, 1], [-1, -1], [1, -1], [-1, 1]], [0, 0, 1, 1], kernel=cs.Polynomial(2))
    assert "f(u) = −u₀ u₁\n" in cs.explain(xor).text


@pytest.mark.parametrize(("unit", "C"), [(1, 2), (300, 1e6)])
def test_the_printed_polynomial_is_the_model(unit, C):
    rows, y = blobs(25, 2)
    solution = cs.solve(cs.SoftSVM(unit * rows, y, C=C, kernel=cs.Polynomial(3, 0.5, 2)))
    assert bool(solution.monomials) == (unit > 1)
    text = section(cs.explain(solution), "Deriving the answer")
    formula = " ".join(text.split("f(u) = ")[-1].split("\n\n")[0].split())
    formula = re.sub(r"(?<=[₀-₉²]) (?=u)", "*", formula).replace("²", "**2").replace("^", "**")
    scores = eval(as_python(formula), {"u": unit * rows.T})
    sizes = eval(as_python(formula.lstrip("−").replace(" − ", " + ")), {"u": unit * np.abs(rows.T)})
    errors = np.abs(scores - solution.decision_function(unit * rows))
    assert (errors <= 5e-6 * sizes).all()  # Each coefficient has six digits.


def test_only_an_optimum_with_linear_equations_is_derived():
    stopped = quietly(LINEAR["hinge"], form="slack", solver="osqp", max_iter=3, refine=False)
    others = [explained(name, "mean") for name in ("l1", "logistic", "constraints")]
    assert not any("Deriving" in each.text for each in [cs.explain(stopped), *others])


def test_a_sum_over_seven_points_is_whole():
    explanation = cs.explain(cs.rational(cs.SoftSVM(range(7), [0, 0, 1, 0, 1, 1, 1], C=1)))
    assert "…" not in explanation.text
    assert r"\dots" not in explanation.latex


def test_the_printed_lagrangian():
    explanation = explained("constraints", "textbook")
    generator = np.random.default_rng(0)
    (a, beta, xi), (w, nu), b = generator.random((3, 5)), generator.random((2, 2)), 0.7
    formula = " ".join(line for _, line in printed(explanation, "The Lagrangian"))
    names = {"a": a, "β": beta, "ξ": xi, "w": w, "ν": nu, "b": b, "cp": cp}
    expected = w @ w / 2 + 2 * xi.sum() - a @ (Y * (X @ w + b) - 1 + xi) - beta @ xi
    expected += nu @ [w[1] - 0.1, w[0] + 2 * b + 0.5]
    assert eval(as_python(formula), names).value == pytest.approx(expected)


def test_a_kernel_program_is_written_with_its_matrix():
    explanation = cs.explain(cs.SoftSVM([[2, 1], [1, 4]], [0, 1], C=10, kernel="precomputed"))
    assert "−(2 α₀ + α₁ + b) ≥ 1 − ξ₀" in explanation.text
    assert "= 2 μ₀² − 2 μ₀μ₁ + 4 μ₁²" in explanation.text


def perturbable_program(name, convention):
    """Its parameter `rows` raises the margins that are asked for, and `own` relaxes the limits."""
    w, b = cp.Variable(2), cp.Variable()
    rows, own = cp.Parameter(5, name="rows"), cp.Parameter(2, name="own")
    weights = WEIGHTS if name in ("weights", "logistic") else np.ones(5)
    margins, constraints = cp.multiply(Y, X @ w + b) - rows, []
    if name == "hard":
        objective = cp.sum_squares(w) / (1 if convention == "mean" else 2)
        constraints = [margins >= 1]
    else:
        losses = cp.logistic(-margins) if name == "logistic" else cp.pos(1 - margins)
        objective = cp.sum_squares(w) / 2 + 2 * weights @ losses
        objective /= 2 * weights.sum() if convention == "mean" else 1
    if name == "constraints":
        constraints = [w[1] <= 0.1 + own[0], w[0] + 2 * b == -0.5 + own[1]]
    return cp.Problem(cp.Minimize(objective), constraints)


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("name", ["hard", "weights", "logistic", "constraints"])
def test_multipliers_are_shadow_prices(name, convention):
    explanation, step = explained(name, convention), 1e-3
    program = perturbable_program(name, convention)

    def optimum(where, change):
        for parameter in program.parameters():
            parameter.value = change if parameter.name() == where else np.zeros(parameter.size)
        return program.solve("CLARABEL")

    def slope(where, unit):
        return (optimum(where, step * unit) - optimum(where, -step * unit)) / (2 * step)

    slopes = [slope("rows", unit) for unit in np.eye(5)]
    assert prices(explanation) == pytest.approx(slopes, abs=1e-4)
    if name == "constraints":
        own = column(section(explanation, "Multipliers as shadow prices"), "price")
        savings = [-slope("own", unit) for unit in np.eye(2)]
        assert list(map(value, own)) == pytest.approx(savings, abs=1e-4)
        assert min(map(abs, savings)) > 0.01


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("name", CERTIFIED)
def test_every_condition_holds_at_an_optimum(name, convention):
    explanation = explained(name, convention)
    assert "The status is optimal" in explanation.text
    assert max(residuals(explanation).values()) < 1e-7


@pytest.mark.parametrize("name", ["logistic", "squared", "squared_hinge", "exponential", "kinked"])
def test_other_losses_are_not_given_the_conditions_of_the_hinge(name):
    assert not re.search("[ξβ]|By complementary", explained(name, "mean").text)


@pytest.mark.parametrize("name", UNCERTIFIED)
def test_what_is_not_certified_says_so(name):
    explanation = explained(name, "mean")
    sizes = list(residuals(explanation).values())
    assert "The status is uncertified" in explanation.text
    assert "lower bound from" not in explanation.text
    assert sizes.count("not measured") == 1
    assert max(size for size in sizes if size != "not measured") < 1e-4


@pytest.mark.parametrize("name", ["hinge", "hard"])
def test_the_residuals_of_an_unfinished_solve(name):
    form = "slack" if name == "hinge" else "min_norm"
    solution = quietly(LINEAR[name], form=form, solver="osqp", max_iter=3, refine=False)
    explanation = cs.explain(solution, convention="textbook")
    length = np.linalg.norm(solution.w - solution.alpha @ X)
    assert length > 1e-3
    assert residuals(explanation)["w = Σᵢ aᵢyᵢxᵢ"] == pytest.approx(length, rel=0.05)
    assert "this model is not proven optimal" in explanation.text


def test_set_b_in_fractions():
    explanation = cs.explain(cs.rational(cs.SoftSVM(*SET_B, C=1)), convention="textbook")
    points = section(explanation, "The points")
    assert column(points, "margin") == ["1", "−1/3", "−1/3", "1"]
    assert column(points, "slack") == ["0", "4/3", "4/3", "0"]
    assert column(points, "multiplier") == ["5/9", "1", "1", "5/9"]
    assert ["objective", "26/9"] in cells(section(explanation, "The solution"))
    assert set(residuals(explanation).values()) == {0}
    assert str(explanation) == repr(explanation) == explanation.text


def test_roles():
    # Set A's model, w = 1 and b = −2, survives rows of little weight.
    x, y = [0, 1, 3, 2.5, 2, 1.5, 9], [0, 0, 1, 1, 1, 1, 0]
    problem = cs.SoftSVM(x, y, C=1, sample_weight=[1, 1, 1, 0.01, 0.01, 0.01, 0])
    for solution in (problem, cs.rational(problem)):
        assert column(section(cs.explain(solution), "The points"), "role") == [
            "beyond the margin",
            *["on the margin, support"] * 2,
            "inside the margin, support",
            "on the boundary, support",
            "misclassified, support",
            "weight 0",
        ]


def test_a_margin_is_0_to_the_solvers_accuracy_unless_all_are_tiny():
    # The middle row lies 1e-11 from the boundary, which the outer two put at 0.
    near = cs.SoftSVM([-1, -1e-11, 1], [0, 1, 1], C=10, sample_weight=[1, 0.01, 1])
    assert column(section(cs.explain(near), "The points"), "role")[1] == "on the boundary, support"
    tiny = cs.SoftSVM([-1, 1], [0, 1], C=1e-10)  # Both margins are 2C.
    assert "The rows: 2 inside the margin." in cs.explain(tiny).text


def test_large_problems_are_shortened_but_keep_every_role():
    solution = cs.solve(cs.SoftSVM(*blobs(2000, 40), C=1))
    explanation = cs.explain(solution)
    roles = column(section(explanation, "The points"), "role")
    assert (len(roles), len(set(roles))) == (20, 4)
    assert len(explanation.text.splitlines()) < 280
    assert max(map(len, explanation.text.splitlines())) <= 100
    whole = cs.explain(cs.SoftSVM(*blobs(30, 9), C=1), max_rows=None, max_terms=None)
    assert len(prices(whole)) == 30
    assert "…" not in whole.text


def test_the_witness():
    problem = cs.HardSVM([0, 1, 4], [1, 0, 1])
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(problem)
    for explanation in (cs.explain(problem), cs.explain(caught.value)):
        assert column(section(explanation, "The witness"), "weight") == ["0.75", "1", "0.25"]
        assert "0 ≥ 2" in explanation.text
    assert "Here that point is x = 1." in cs.explain(problem).text


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_a_witness_is_short_enough_to_check_by_hand(d, intercept):
    generator = np.random.default_rng(d)
    X, y = generator.normal(size=(60, d)), np.repeat([-1, 1], 30)
    table = section(cs.explain(cs.HardSVM(X, y, intercept=intercept)), "The witness")
    rows, u = list(map(int, column(table, "row"))), np.array(column(table, "weight"), float)
    assert len(rows) <= d + 1 + intercept  # Carathéodory's theorem
    assert (u * y[rows]) @ X[rows] == pytest.approx(np.zeros(d), abs=1e-5)
    assert u.sum() == pytest.approx(1 + intercept, abs=1e-5)


def test_the_witness_with_no_intercept():
    problem = cs.HardSVM([1, 3], [0, 1], intercept=False)
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(problem)
    for explanation in (cs.explain(problem), cs.explain(caught.value)):
        assert column(section(explanation, "The witness"), "weight") == ["0.75", "0.25"]
        assert "0 ≥ 1" in explanation.text
        assert "+ b" not in explanation.text


def hostile_problem():
    return cs.SoftSVM(pd.DataFrame(X, columns=HOSTILE), np.where(Y > 0, *HOSTILE), C=1)


def test_labels_and_names_are_escaped():
    explanation = cs.explain(hostile_problem())
    spelt = [HOSTILE[0], "$5_%#{\\input}~^\\n\\x1b[é猫²"]
    texts = [cell.text for cell in ElementTree.fromstring(explanation._repr_html_()).iter("td")]
    assert [texts.count(name) for name in spelt] == [2, 2]
    assert [explanation.text.count(name) for name in spelt] == [2, 2]
    assert explanation.latex.count(r"\$5\_\%\#\{\textbackslash{}input\}") == 2
    assert explanation.latex.isascii()


def every_kind():
    inseparable = [cs.HardSVM(*SET_B), cs.HardSVM([0, 0], [0, 1], kernel=cs.Laplacian(1))]
    problems, names = [hostile_problem(), *inseparable], CERTIFIED | UNCERTIFIED
    odd = [cs.explain(each, convention=scale) for each in problems for scale in CONVENTIONS]
    odd += [cs.explain(cs.SoftSVM(*blobs(90, 12), C=1), max_rows=rows) for rows in (20, None)]
    odd += [cs.explain(cs.rational(cs.HardSVM(*BUMP, kernel=cs.Polynomial(3))))]
    return odd + [explained(name, scale) for name in names for scale in CONVENTIONS]


def test_the_markup_is_well_formed(tmp_path):
    explanations = every_kind()
    for explanation in explanations:
        ElementTree.fromstring(explanation.html)
        assert explanation.latex.isascii()
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")
    parts = [re.split(r"\\(?:begin|end)\{document\}", each.latex) for each in explanations]
    body = "".join(part[1] for part in parts)
    (tmp_path / "all.tex").write_text(rf"{parts[0][0]}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.search("Overfull|Warning|Rerun", run.stdout)  # One pass has to be enough.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convention": "libsvm"}, "convention must be"),
        ({"max_rows": 0}, "max_rows must be"),
        ({"max_terms": 2.5}, "max_terms must be"),
        ({"solution": cs.Softmax(*SET_A, lam=1)}, "not Softmax"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.explain(**{"solution": LINEAR["hinge"]} | options)
