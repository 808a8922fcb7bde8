"""Setting a sheet, and marking a class."""

import codecs
import csv
import io
import re
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import openpyxl
import pytest
from scipy import optimize
from sklearn.svm import SVC

import convexsvm as cs
from convexsvm.cli.main import main

NAMES = ["w", "b", "alpha", "slack", "witness"]
KINDS = ["hard", "soft", "kernel", "inseparable"]


@pytest.fixture(scope="module")
def sheet():
    return cs.exercises(12, seed=1, kind=KINDS)


def width(equal, right, bounds):
    """How far a polytope reaches in an arbitrary direction. It is 0 for a single point."""
    direction = np.random.default_rng(0).normal(size=equal.shape[1])
    ends = [optimize.linprog(s * direction, A_eq=equal, b_eq=right, bounds=bounds) for s in (1, -1)]
    return -sum(end.fun for end in ends)


def test_each_exercise_has_the_one_small_answer_that_other_solvers_find(sheet):
    assert [each.kind for each in sheet] == KINDS * 3
    for exercise in sheet:
        X, y = exercise.problem.X, exercise.problem.signs
        answers = {name: np.array(value, float) for name, value in exercise.answers.items()}
        for value in exercise.answers.values():
            assert all(type(f) is Fraction and f.denominator <= 36 for f in np.ravel(value))
        if exercise.kind == "inseparable":
            equal = np.vstack([X.T * y, y > 0, y < 0])
            assert equal @ answers["witness"] == pytest.approx([0, 0, 1, 1])
            assert width(equal, [0, 0, 1, 1], (0, None)) < 1e-7
            continue
        K, C = exercise.problem.kernel(X, X), getattr(exercise.problem, "C", 1e4)
        peer = SVC(C=C, kernel="precomputed", tol=1e-9).fit(K, y)
        a = np.bincount(peer.support_, np.abs(peer.dual_coef_[0]), len(y))
        assert (*answers["alpha"], answers["b"]) == pytest.approx([*a, *peer.intercept_], abs=1e-4)
        assert (y * a) @ K @ (y * a) > 1e-3  # So w is not 0.
        assert ((a > 1e-6) & (a < C - 1e-6)).any()  # So b is unique.
        equal = np.vstack([K * y, y, np.ones(len(y))])
        assert width(equal, equal @ answers["alpha"], (0, C)) < 1e-7


@pytest.mark.slow
def test_a_soft_sheets_w_cannot_be_guessed():
    sheet = cs.exercises(42, seed=0)
    peers = [SVC(C=e.problem.C, kernel="linear").fit(e.problem.X, e.problem.y) for e in sheet]
    weights = [peer.coef_.item() for peer in peers]
    assert [float(each.answers["w"][0]) for each in sheet] == pytest.approx(weights, abs=1e-2)
    counts = np.unique(np.abs(weights).round(2), return_counts=True)[1]
    assert len(counts) == 7
    assert counts.max() < len(sheet) / 3


def points(exercises):
    return [str(sorted(np.c_[e.problem.X, e.problem.signs].tolist())) for e in exercises]


def test_the_seed_decides_and_no_two_are_alike(sheet):
    same, other = (points(cs.exercises(2, seed, kind=KINDS)) for seed in (1, 0))
    assert same == points(sheet[:2]) != other
    assert [each.kind for each in cs.exercises(2)] == ["soft"] * 2
    assert len(set(points(cs.exercises(150, 0, kind="inseparable")))) == 150


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "at least 1"),
        ({"count": 10**6}, "at most 1,000"),
        ({"count": 1, "seed": -1}, "seed"),
        ({"count": 1, "kind": "easy"}, "kind must be"),
        ({"count": 1, "kind": []}, "kind must be"),
        ({"count": 1, "points": []}, "at least one problem"),
        ({"count": 1, "points": cs.HardSVM([0, 1], [0, 1]), "kind": "hard"}, "either kind or"),
        ({"count": 1, "points": ([0, 1], [0, 1])}, "HardSVM or a SoftSVM, not list"),
        ({"count": 1, "points": cs.HardSVM(range(21), [0] + [1] * 20)}, "at most 20 points"),
        ({"count": 1, "points": cs.HardSVM([-1, 1], [0, 1], intercept=False)}, "an intercept"),
        ({"count": 1, "points": cs.HardSVM([0, 1], [0, 1], kernel=cs.RBF(1))}, "kernel is linear"),
        ({"count": 1, "points": cs.SoftSVM([0, 1], [0, 1], C=1, loss="logistic")}, "the hinge"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.exercises(**options)


def test_the_key_has_the_answers_and_the_sheet_does_not(sheet):
    for exercise in sheet[:4]:
        own = sheet[exercise.number - 1 : exercise.number]
        *_, longest = sorted(exercise.answers.values(), key=np.size)
        written = f"({', '.join(map(str, longest))})".replace("-", "−")
        assert written in own.key.text
        assert written not in own.questions.text
        assert f"<h4>Exercise {exercise.number}</h4>" in own.questions.html


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
def test_the_sheet_compiles_to_a_page_for_each_exercise(sheet, tmp_path):
    sheet.save(tmp_path)
    for name in "key", "questions":
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", f"{name}.tex"]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"(12 pages" in log.replace(b"\n", b"")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
def test_long_answers_stay_on_the_keys_page(tmp_path):
    X = np.random.default_rng(1).integers(-9, 9, (20, 5)) / 2
    cs.exercises(1, points=cs.SoftSVM(X, np.resize([-1, 1], 20), C=1)).save(tmp_path)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "key.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log


def row_of(exercise, /, write=str, name="Ada", **changes):
    cells = {
        name: f"[{'; '.join(map(write, np.ravel(value)))}]"
        for name, value in exercise.answers.items()
    }
    return {"student": name, "exercise": exercise.number} | cells | changes


def table(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["student", "exercise", *NAMES], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("write", "delimiter", "above", "encoding"),
    [
        (str, ",", "", "utf-8"),
        (
            lambda f: f"{float(f):.3g}".replace(".", ","),
            ";",
            "sep=;\nExercises, week 3\n",
            "cp1252",
        ),
        (lambda f: str(f).replace("-", "−"), "\t", "\n", "utf-16"),
    ],
)
def test_right_answers_get_full_marks_however_they_are_saved(
    sheet, write, delimiter, above, encoding
):
    text = above + table([row_of(each, write, "Zoë Müller") for each in sheet], delimiter)
    marks = cs.mark(sheet, io.BytesIO(text.encode(encoding)))
    assert marks["mark"].tolist() == marks["out_of"].tolist() == [12] * 12
    assert set(marks["student"]) == {"Zoë Müller"}
    assert not marks["review"].any()


def test_wrong_blank_and_doubtful_rows(sheet):
    hard, soft, kernel, inseparable = sheet[:4]
    doubled = {"w": hard.answers["w"], "alpha": hard.answers["alpha"]}
    doubled = {name: ", ".join(str(2 * f) for f in value) for name, value in doubled.items()}
    rows = [
        row_of(hard, **doubled, b=2 * hard.answers["b"]),
        row_of(soft, w="02-Mar", slack=""),
        row_of(kernel, w="[1, 1]", alpha="no idea"),
        row_of(inseparable, exercise="4E+00"),
        row_of(inseparable, exercise="Exercise 4", witness="1, 1, 1, 1"),
        row_of(hard, exercise="99"),
    ]
    marks = cs.mark(sheet, io.StringIO(table(rows)))
    assert marks["mark"].fillna(-1).tolist() == [0, 6, 6, 12, 0, -1]
    assert all(words in marks["feedback"][0] for words in ["Rescale", "another scale"])
    assert "slack: not answered" in marks["feedback"][1]
    assert marks["review"].tolist() == [
        "",
        "Line 3: w is '02-Mar': a spreadsheet may have made a date of it.",
        "Line 4: w is answered, but was not asked for; alpha cannot be read.",
        "Line 5: exercise 4 is answered 2 times.",
        "Line 6: exercise 4 is answered 2 times.",
        "Line 7: there is no exercise '99', so it is not marked.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No row names the columns"),
        ("exercise,w,b,alpha\n", "no rows"),
        ("exercise,w,b\n1,1,1\n", "no column 'alpha'"),
        ("exercise,w,W,b,alpha\n1,1,1,1,1\n", "2 columns for w"),
        ("exercise,w,b,alpha\n" + "1,1,1,1\n" * 10**6, "more than 5 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_table_that_would_be_misread_is_refused(sheet, text, message):
    with pytest.raises(cs.InputError, match=message):
        cs.mark(sheet, io.StringIO(text))


def test_one_unreadable_row_stops_no_other():
    sheet = cs.exercises(1, points=cs.HardSVM([[2, 1], [5, 2], [1, 0]], [-1, 1, -1]))
    w, b, alpha = "[3/5, 1/5]", "-12/5", "[1/5, 1/5, 0]"
    good = f'1,"{w}",{b},"{alpha}",'
    rows = {
        "quoted": good,
        "unquoted": f"1,{w},{b},{alpha},fine",
        "bare": f"1,3/5,1/5,{b},1/5,1/5,0,",
        "open quote": f'1,"{w},{b},{alpha},',
        "next": good,
        "open bracket": f'1,"[3/5, 1/5",{b},"{alpha}",',
        "accountant": f'1,"{w}",(2.4),"{alpha}",',
        "two lines": good + '"first, second,\nthird, fourth, fifth"',
        "huge": f'1,"{"1" * 10**6}",{b},"{alpha}",',
        "last": f'1,"{w}",{b},"{alpha}',
    }
    text = "student,exercise,w,b,alpha,comment\n"
    text += "".join(f"{student},{row}\n" for student, row in rows.items())
    marks = cs.mark(sheet, io.StringIO(text))
    assert marks["student"].tolist() == list(rows)
    assert marks["mark"].fillna(-1).tolist() == [3, 3, -1, -1, 3, 2, 2, 3, -1, -1]
    assert [bool(review) for review in marks["review"]] == [0, 0, 1, 1, 0, 1, 1, 0, 1, 1]
    assert "Line 4: not marked, since it has too many cells" in marks["review"][2]
    assert "Line 5: not marked, since a quote is never closed" in marks["review"][3]


OWN = [
    cs.SoftSVM([2, 3, 4, 5, 9], ["no", "yes", "no", "yes", "yes"], C=Fraction(5, 6)),
    cs.HardSVM([[0.5, 0], [1, 1], [3, 3], [4, 5]], [0, 0, 1, 1]),
    cs.HardSVM([[1, 0], [2, 2], [0, 1], [2, -1]], [0, 0, 1, 1], kernel=cs.Polynomial(2)),
    cs.HardSVM([0, 1, 4], [1, 0, 1]),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:On e")
def test_a_lecturers_own_points_are_set_as_they_are_and_then_moved(tmp_path):
    sheet = cs.exercises(12, seed=0, points=OWN)
    assert [each.kind for each in sheet] == ["soft", "hard", "kernel", "inseparable"] * 3
    assert points(sheet[:4]) == [str(sorted(np.c_[p.X, p.signs].tolist())) for p in OWN]
    assert len(set(points(sheet))) == 12
    # Set B, moved by 2: a = ((⅔ + C)/3, C, C, (⅔ + C)/3), wherever it is moved to.
    assert {each.answers["alpha"] for each in sheet[::4]} == {
        (Fraction(1, 2), Fraction(5, 6), Fraction(5, 6), Fraction(1, 2), 0)
    }
    assert {each.answers["witness"] for each in sheet[3::4]} == {(0.75, 1, 0.25)}
    assert "C = 5/6" in sheet.questions.text
    sheet.save(tmp_path)
    marks = cs.mark(tmp_path, io.StringIO(table(map(row_of, sheet))), tol=1e-8)
    assert marks["mark"].tolist() == [12] * 12


def test_own_points_on_which_a_slip_costs_nothing_are_pointed_out():
    with pytest.warns(UserWarning, match="every exercise, a student gets full marks even if b is"):
        cs.exercises(1, points=cs.HardSVM([-1, 1], [0, 1]))


@pytest.mark.slow
def test_the_command_reads_own_points(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text("class,x\nno,2\nyes,3\nno,4\nyes,5\n")
    command = ["exercises", "3", "week", "--points", "mine.csv", "--label", "class"]
    assert main([*command, "--C", "0.5"]) == 0
    assert "w = 2/3" in (tmp_path / "week" / "key.html").read_text(encoding="utf-8")
    for flags, message in (
        ([*command, "--kind", "soft"], "needs --C"),
        ([*command, "--kind", "easy"], "must be one or more"),
        ([*command, "--kind", "hard"], "make the kind inseparable, and not hard"),
        (["exercises", "3", "other", "--C", "1"], "are for --points"),
    ):
        assert main(flags) == 2
        assert message in capsys.readouterr().err


def test_a_folder_with_decimals_in_its_record_is_marked(tmp_path):
    record = '[{"number": 1, "kind": "soft", "X": [[0], [1], [2], [3]], "y": [-1, 1, -1, 1], '
    (tmp_path / "exercises.json").write_text(record + '"C": 0.5, "coef0": null}]')
    answers = "exercise;w;b;alpha;slack\n1;2/3;-1;7/18, C, C, 7/18;0, 4/3, 4/3, 0\n"
    assert cs.mark(tmp_path, io.StringIO(answers))["mark"].tolist() == [4]


def test_the_commands_set_and_mark_and_replace_no_work(sheet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["exercises", "4", "week", "--seed", "1", "--kind", ",".join(KINDS)]) == 0
    answers = tmp_path / "week" / "answers.csv"
    assert answers.read_text().splitlines()[:2] == [
        f"student,exercise,{','.join(NAMES)}",
        ",1,,,,,",
    ]
    names = ["=1+1", " @SUM(A1)", "<b>Bo</b>"]
    filled = table([row_of(each, name=name) for each, name in zip(sheet, names, strict=False)])
    answers.write_bytes(filled.encode())

    assert main(["mark", "week", "week/answers.csv", "-o", "marks.csv"]) == 0
    assert "36 of 36 marks.\nNo row for exercise 4." in capsys.readouterr().out
    written = (tmp_path / "marks.csv").read_bytes()
    assert written.startswith(codecs.BOM_UTF8)
    marks = list(csv.DictReader(written.decode("utf-8-sig").splitlines()))
    assert [row["student"] for row in marks] == ["'=1+1", "'@SUM(A1)", "<b>Bo</b>"]
    assert [row["mark"] for row in marks] == ["12"] * 3

    assert main(["exercises", "1", "week"]) == 2
    assert main(["mark", "week", "week/answers.csv", "-o", "week/exercises.json"]) == 2
    with pytest.raises(cs.InputError, match="Choose another name"):
        cs.mark("week", answers, answers)
    assert answers.read_bytes() == filled.encode()
    for record in "[{}]", "3", "{":
        (tmp_path / "week" / "exercises.json").write_text(record)
        with pytest.raises(cs.InputError, match="not a record of exercises"):
            cs.mark("week", answers)


def test_a_fresh_seed_is_drawn_and_only_the_key_records_it(tmp_path):
    seeds = []
    for folder in (tmp_path / "one", tmp_path / "two"):
        assert main(["exercises", "1", str(folder), "--kind", "hard"]) == 0
        seeds += re.findall(r"The seed is (\d+)", (folder / "key.html").read_text(encoding="utf-8"))
        holders = {
            file.name for file in folder.iterdir() if seeds[-1].encode() in file.read_bytes()
        }
        assert holders == {"key.html", "key.tex"}
    assert seeds[0] != seeds[1]
    # That seed gives the very same files, or they would not be replaced.
    assert main(["exercises", "1", str(folder), "--kind", "hard", "--seed", seeds[1]]) == 0
    assert seeds[1] not in cs.exercises(2, int(seeds[1]), kind="hard")[:1].key.text


def test_a_file_that_differs_is_replaced_only_on_request(sheet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    setting = ["exercises", "1", "week", "--seed", "1", "--kind", "hard"]
    marking = ["mark", "week", "given.csv", "-o", "marks.csv"]
    (tmp_path / "given.csv").write_bytes(table([row_of(sheet[0])]).encode())
    for command, file in (
        (setting, tmp_path / "week/answers.csv"),
        (marking, tmp_path / "marks.csv"),
    ):
        assert (main(command), main(command)) == (0, 0)
        written = file.read_bytes()
        file.write_bytes(written + b"by hand")
        assert main(command) == 2
        assert "--overwrite" in capsys.readouterr().err
        assert file.read_bytes() == written + b"by hand"
        assert main([*command, "--overwrite"]) == 0
        assert file.read_bytes() == written
    with pytest.raises(cs.InputError, match="exists and differs"):
        sheet[1:2].save("week")
    assert main(["mark", "week", "given.csv", "--overwrite"]) == 2


def test_a_workbook_is_marked_and_a_dash_is_no_answer(sheet, tmp_path):
    w, b, alpha = sheet[0].answers.values()
    book = openpyxl.Workbook()
    book.active.append(["student", "exercise", *NAMES])
    typed = [", ".join(map(str, each)) for each in (w, alpha)]
    book.active.append(["Ada", 1, typed[0], float(b), typed[1], "N/A", "-"])
    book.save(tmp_path / "answers.xlsx")
    marks = cs.mark(sheet, tmp_path / "answers.xlsx")
    assert marks[["student", "mark", "review"]].to_numpy().tolist() == [["Ada", 12, ""]]
