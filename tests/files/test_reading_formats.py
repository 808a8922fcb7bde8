"""`read_data` on one table in ARFF, workbooks, Parquet, and NumPy's and MATLAB's files."""

import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat
from test_reading_tables import CSV, NAMES, ROWS, X, Y, notes, read

import convexsvm as cs

FRAME = pd.read_csv(io.StringIO(CSV))
A = np.arange(8.0).reshape(4, 2)
B = np.array([0, 1, 0, 1])


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def npz(**arrays):
    return written(np.savez_compressed, **arrays)


def mat(**arrays):
    return written(savemat, arrays, do_compression=True)


TYPED = [ROWS[0], *FRAME.to_numpy().tolist()]
HEAD = """% A comment
@RELATION 'a b'
@attribute größe REAL
@Attribute\t'colour' {blue, red,'green'}  % another
@attribute mass integer
@attribute label{no,yes}
@DATA
"""
ARFF = HEAD + CSV.partition("\n")[2]
COLUMNS = {name: np.array(FRAME[name].tolist()) for name in FRAME}
FORMS = {
    "arff": ARFF,
    "arff with a broken comment": "% A long\n  comment, of two lines\n" + ARFF,
    "arff with quotes, spaces and comments": ARFF.replace(",red,", ", 'red' ,").replace(
        "no\n", '"no" % it\'s\n%\n\n'
    ),
    "sparse arff": HEAD
    + "{0 1.5,1 red,2 1234.5,3 yes}\n{2 20, 0 -0.25}\n3,red,1e6,yes\n4.75 green 7 no",
    "compressed arff": gzip.compress(ARFF.encode("utf-16")),
    "workbook": workbook(data=TYPED),
    "workbook with some numbers as text": workbook(
        data=[*TYPED[:3], *([cell.replace(".", ",") for cell in row] for row in ROWS[3:])]
    ),
    "workbook with padding": workbook(
        about=[["A survey"]],
        data=[["Results"], [], *([None, *row] for row in TYPED), [None, "Total", None, 5]],
    ),
    "parquet": written(FRAME.to_parquet),
    "parquet with an index": written(FRAME.set_axis([7, 3, 9, 1]).to_parquet),
    "npz of columns": npz(**COLUMNS),
    "npy of records": written(np.save, np.rec.fromarrays(COLUMNS.values(), names=list(COLUMNS))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_data(form):
    for data in read(FORMS[form]), read(FORMS[form], like=read(CSV)):
        assert (sparse.csr_array(data.X).toarray().tolist(), data.y.tolist()) == (X, Y)
        assert (data.feature_names, data.label_name) == (NAMES, "label")
    assert read(CSV, like=read(FORMS[form])).X.tolist() == X


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (
            "@relation r\n@attribute a real\n@attribute y {0,1}\n@data\n1,0\n?,1\n-9.9,1\n3,1",
            [6, 7],
        ),
        (workbook(s=[["a", "y"], [1, 0], ["#DIV/0!", 1], [-9.9, 1], [3, 1]]), [3, 4]),
        (written(pd.DataFrame({"a": [1, None, -9.9, 3], "y": [0, 1, 1, 1]}).to_parquet), [2, 3]),
        (npz(X=np.float32([1, np.nan, -9.9, 3]), y=[0, 1, 1, 1]), [2, 3]),
        (mat(X=[[1], [np.nan], [-9.9], [3]], y=[0.0, 1, 1, 1]), [2, 3]),
    ],
    ids=["arff", "workbook", "parquet", "npz", "mat"],
)
def test_missing_values_in_every_format(content, lines):
    with pytest.raises(cs.InputError, match=f"line {lines[0]} .*line {lines[1]} "):
        read(content, na_values="-9.90")
    data = read(content, na_values="-9.90", missing="mean")
    assert (data.X.ravel().tolist(), data.layout.classes) == ([1, 2, 2, 3], ("0", "1"))


def test_arff_says_which_numbers_are_categories_and_may_have_dates_and_text():
    head = "@relation r\n@attribute n {1,2}\n@attribute 't,u' string\n@attribute d date 'yyyy'\n"
    text = head + "@attribute y numeric\n@data\n1,'a, \\'b',2001,0\n2,c,2002,1\n"
    assert read(text).feature_names == ("n=1", "n=2", "t,u=a, 'b", "t,u=c", "d")


def test_a_workbooks_numbers_are_never_taken_for_thousands():
    content = workbook(s=[["a", "b", "y"], [1.234, "2,5", 0], [5.678, "3,5", 1]])
    with pytest.raises(cs.InputError, match=r"stored as text.*decimal=','"):
        read(content)
    assert read(content, decimal=",").X.tolist() == [[1.234, 2.5], [5.678, 3.5]]


def test_a_sheet_is_chosen_by_size_or_by_name_and_then_remembered():
    content = workbook(small=TYPED[:3], large=TYPED)
    assert "the largest sheet, 'large'" in notes(read(content))
    small = read(content, sheet="small")
    assert read(content, like=small).y.tolist() == Y[:2]
    assert read(FORMS["workbook"], like=small).y.tolist() == Y


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (npz(y=B, X=A, version=3, names=["a", "b"]), {}),
        (npz(X=A.reshape(4, 2, 1), y=B[:, None]), {}),
        (npz(X=A, w=B + 1, y=B), {"label": "y"}),
        (npz(X=A, y=B, extra=np.array([{}])), {}),
        (npz(X_train=A, y_train=B, X_test=A[:3], y_test=B[:3]), {"arrays": ["X_train", "y_train"]}),
        (written(np.save, np.column_stack([A, B])), {}),
        (mat(X=A, y=B), {}),
        (mat(fea=sparse.csc_array(A), gnd=B[:, None]), {}),
        (mat(data=A.T, label=B), {"arrays": ["data", "label"]}),
    ],
    ids=range(9),
)
def test_a_matrix_and_its_labels(content, options):
    data = read(content, **options)
    assert (sparse.csr_array(data.X).toarray().tolist(), data.y.tolist()) == (A.tolist(), list(B))
    assert sparse.csr_array(read(npz(X=A), like=data).X).toarray().tolist() == A.tolist()


def test_matlabs_text_labels():
    for labels in np.array(["no", "yes"] * 2, object), np.array(["no", "yes"] * 2):
        assert read(mat(meas=A, species=labels)).y.tolist() == ["no", "yes"] * 2


def test_one_class_does_not_take_an_array_of_labels_for_a_feature():
    assert read(mat(X=A, y=B), task="one_class").X.tolist() == A.tolist()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


ZEROS = np.zeros((2000, 100))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (npz(X=A, y=np.array([Trap()] * 4)), {}, r"y \(objects, which are not read"),
        (npz(X=A, y=np.array([Trap()] * 4)), {"arrays": ["X", "y"]}, "no array 'y' to read"),
        (written(np.save, np.array([Trap()])), {}, "Object arrays"),
        (npz(a=A, b=B, c=A[:3]), {}, r"arrays=\('a', 'b'\)"),
        (mat(data=A.T, label=B), {}, r"arrays=\('data', 'label'\)"),
        (npz(X=A, y=B[:3]), {"arrays": ["X", "y"]}, "'X' has 4, 'y' has 3"),
        (npz(X=A + 1j, y=B), {}, "complex"),
        (b"MATLAB 7.3 MAT-file", {}, "-v7"),
        (mat(X=A, y=B)[:-9], {}, "cannot be read as a MAT file"),
        (FORMS["parquet"][:-9], {}, "cannot be read as Parquet"),
        (FORMS["workbook"][:-9], {}, "cannot be read as a workbook"),
        (written(pd.DataFrame({"v": [[1], [2]], "y": [0, 1]}).to_parquet), {}, "holds lists"),
        (workbook(s=[]), {}, "no rows"),
        (FORMS["workbook"], {"sheet": "other"}, "one of: 'data'"),
        (FORMS["parquet"], {"skip": 1}, "no meaning"),
        (FORMS["parquet"], {"sheet": "data"}, "no meaning"),
        (CSV, {"arrays": "X"}, "no meaning"),
        (ARFF + "1, red, 2", {}, "Line 12 has 3 values"),
        (ARFF + "{0 1, 9 2}", {}, "Line 12 must hold pairs"),
        (ARFF + "1,'red,2,no", {}, "Line 12 has a quote"),
        (HEAD.replace("integer", "relational"), {}, "Line 5 must declare"),
        (npz(X=ZEROS), {"max_mb": 1}, "more than 1 MB"),
        (mat(X=ZEROS), {"max_mb": 1}, "more than 1 MB"),
        (written(pd.DataFrame({"a": ZEROS.ravel()}).to_parquet), {"max_mb": 1}, "more than 1 MB"),
        (workbook(s=[[1], *[[]] * 2000, [None] * 99 + [1]]), {"max_mb": 1}, "more than 1 MB"),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) or len(value) > 50 else None,
)
def test_a_bad_file_or_option_is_refused(content, options, message):
    with pytest.raises(cs.InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("form", "module", "package"),
    [("workbook", "python_calamine", "python-calamine"), ("parquet", "pyarrow.parquet", "pyarrow")],
)
def test_a_missing_library_is_named(form, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(cs.InputError, match=f"pip install {package}"):
        read(FORMS[form])


@pytest.mark.parametrize("save", [npz, mat])
def test_a_matrix_of_labels_does_not_leak_into_the_features(save):
    content = save(X=np.hstack([A, A]), Y=np.eye(3)[[2, 0, 1, 2]])
    with pytest.raises(cs.InputError, match=r"arrays=\('X', 'Y'\)"):
        read(content)
    train = read(content, arrays=["X", "Y"])
    for data in train, read(content, like=train):
        assert data.X.tolist() == np.hstack([A, A]).tolist()
        assert data.y.tolist() == [2, 0, 1, 2]
    several = read(save(X=A, Y=A), arrays=["X", "Y"], task="regression")
    assert "Only the last column of 'Y' is the label" in notes(several)


def test_one_hot_features_in_a_test_file_stay_features():
    colours = np.eye(2)[[0, 0, 1, 1]]
    train = read(npz(X=A, colours=colours, y=B), arrays=["X", "colours", "y"])
    test = read(npz(X=A, colours=colours), arrays=["X", "colours"], like=train)
    assert test.X.tolist() == np.hstack([A, colours]).tolist()
