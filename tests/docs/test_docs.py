"""The README and the manual: their code runs, and what they say of the package is still true.

In a `python` block, a comment beside an expression quotes its value, and is checked:

    solution.w, solution.b  # [0.667], -1; a remark may follow a semicolon
    solution.certificate.relative_gap  # < 1e-9

A decimal must be right to the digits shown, and a whole number or a fraction to rounding. Comments
on other statements and on `print(…)` are free text. A `py` block is not run.
"""

import ast
import csv
import io
import operator
import re
import runpy
import shlex
import statistics
import tokenize
from decimal import Decimal

import pytest
from helpers import ROOT

import convexsvm as cs
from convexsvm.cli.main import main

DOCS, PACKAGE, README = ROOT / "docs", ROOT / "convexsvm", ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), flags=re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them. MkDocs checks its own when it builds the manual."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def matches(value, node, quote):
    """Whether `value` is what `node`, a part of the parsed `quote`, says."""
    if isinstance(node, ast.List | ast.Tuple):
        return len(value) == len(node.elts) and all(
            matches(entry, part, quote) for entry, part in zip(value, node.elts, strict=True)
        )
    written = ast.get_source_segment(quote, node)
    expected = eval(written, {})
    if re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", written):
        last_digit = 10.0 ** Decimal(written).as_tuple().exponent
        return abs(value - expected) <= last_digit / 2
    if type(expected) in (int, float):
        return abs(value - expected) <= 1e-12
    return value == expected


def run_and_check(code):
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}

    def check(value, comment):
        quote = comment.removeprefix("#").split(";")[0].strip()
        if quote.startswith("<"):
            right = value < float(quote[1:])
        else:
            right = matches(value, ast.parse(quote, mode="eval").body, quote)
        assert right, f"The page says {quote}, but the value is {value!r}."

    tree = ast.parse(code)
    for node in ast.walk(tree):
        quoted = isinstance(node, ast.Expr) and node.end_lineno in comments
        if quoted and not ast.unparse(node).startswith("print("):
            arguments = [node.value, ast.Constant(comments[node.end_lineno])]
            node.value = ast.Call(ast.Name("_check", ast.Load()), arguments, [])
    exec(compile(ast.fix_missing_locations(tree), "page", "exec"), {"_check": check})


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.slow) if page == README else page for page in PAGES],
    ids=name_of,
)
def test_the_code_runs_and_gives_the_quoted_values(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_and_check("\n".join(blocks(page, "python")))


@pytest.mark.parametrize(
    ("expression", "right", "wrong"),
    [
        ("0.08589758473551", "0.0858975847355", "0.0858975847356"),
        ("2 / 3", "0.667; rounded", "0.666; cut short"),
        ("2 / 3", "2/3", "1"),
        ("0.504", "0.5", "0.500"),
        ("[1, 2], -2", "[1, 2], -2", "[1, 2], 2"),
        ("[1, 2]", "[1, 2]", "[1]"),
        ("'optimal'", "'optimal'", "'inaccurate'"),
        ("1e-8", "< 1e-7", "< 1e-9"),
        ("if True: 3", "3", "4"),
    ],
)
def test_a_wrong_quoted_value_fails(expression, right, wrong):
    run_and_check(f"{expression}  # {right}")
    with pytest.raises(AssertionError, match="The page says"):
        run_and_check(f"{expression}  # {wrong}")


@every_page
def test_the_mathematics_is_in_the_notation_that_github_leaves_alone(page):
    formula = r"\$`([^`\n]+)`\$"
    assert "$" not in re.sub(rf"{formula}|`[^`]*`", "", prose(page))
    assert not re.search("[|<>]", "".join(re.findall(formula, prose(page))))


def test_the_speed_ups_follow_from_the_csv():
    rows = list(csv.DictReader(text_of(DOCS / "performance.csv").splitlines()))
    case = operator.itemgetter("suite", "solver", "data", "C", "nu")
    seconds = {case(row): float(row["seconds"]) for row in rows}
    page = text_of(DOCS / "performance.md")
    for suite, peer in {key[:2] for key in seconds if key[1] != "convexsvm"}:
        ratios = [
            time / seconds[suite, "convexsvm", *key[2:]]
            for key, time in seconds.items()
            if key[:2] == (suite, peer)
        ]
        stated = re.search(rf"\| {suite} \| {peer} \| {len(ratios)} \| ≥? ?([\d.]+)", page)[1]
        mean = statistics.geometric_mean(ratios)
        assert abs(float(stated) - mean) <= 0.05 + 0.01 * mean  # Both are rounded.


def test_the_readmes_speed_ups_are_those_of_the_performance_page():
    headlines = re.findall(r"([\d.]+) times", text_of(README))
    assert headlines
    assert set(headlines) <= set(re.findall(r"\d+\.\d+", text_of(DOCS / "performance.md")))


@every_page
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for path in re.findall(r"\b(?:convexsvm|examples|tests)/[\w/]*(?:\.py|\.md|/)", text_of(page)):
        assert (ROOT / path).exists()


def test_the_pages_that_the_code_names_exist():
    files = [*PACKAGE.rglob("*.py"), *(ROOT / "examples").rglob("*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", text_of(file))}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    index = text_of(README).split("## Documentation")[1]
    listed = re.findall(r"\]\(docs/(.*?)\)", index)
    assert sorted(listed) == sorted(page.name for page in DOCS.rglob("*.md"))


def test_the_api_reference_has_every_public_name_once():
    public = list(cs.__all__)
    public += [
        f"{part}.{name}" for part in ("plot", "theory") for name in getattr(cs, part).__all__
    ]
    documented = re.findall(r"^::: convexsvm\.(.*)", text_of(DOCS / "api.md"), flags=re.MULTILINE)
    assert sorted(documented) == sorted(public)


def repeatable(table):
    """A comparison's table without the times, steps and roundings, which depend on the machine."""
    titles, *rows = (re.split(r"\s{2,}", line) for line in table.splitlines())
    rows = [dict(zip(titles, row, strict=True)) for row in rows]
    columns = ["form", "solver", "status", "vars", "constr", "SVs"]
    objectives = [row["objective"] for row in rows if row["status"] == "optimal"]
    return titles, [[row[name] for name in columns] for row in rows], objectives


@pytest.mark.slow
def test_the_readmes_commands_run_and_give_the_manuals_comparison(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    comparison, *others = re.findall(r"bin/convexsvm (.*)", "".join(blocks(README, "sh")))
    assert main(shlex.split(comparison)) == 0
    _, table, _ = capsys.readouterr().out.strip().split("\n\n")
    page = DOCS / "slack-or-hinge.md"
    assert f"convexsvm {comparison}" in text_of(page)
    assert repeatable(table) == repeatable(blocks(page, "text")[0])
    assert [main(shlex.split(command)) for command in others] == [0] * len(others)


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_the_examples_run(script, capsys):
    runpy.run_path(str(script))
    assert "optimal" in capsys.readouterr().out
