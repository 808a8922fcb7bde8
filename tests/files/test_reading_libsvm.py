"""`read_data` on LIBSVM files, and the layout that is saved with a model."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import convexsvm as cs

PLAIN = "+1 1:0.5 3:2\n-1\n-1 2:-1.5\n"


def read(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return cs.read_data(io.BytesIO(data), **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        "# a note, with: marks\n\n+1 1:0.5 3:2 # another\n  \n-1 \n-1 2:-1.5\n",
        PLAIN.replace("1:0.5 3:2", "3:2 1:5e-1"),
        PLAIN.replace(" ", "\t").replace("\n", "\r"),
        PLAIN.replace(" ", "\u00a0").replace("-", "−"),
        PLAIN.replace("+1", "1.0 qid:4"),
        PLAIN.encode("utf-16"),
        gzip.compress(PLAIN.encode("utf-8-sig"), mtime=0),
    ],
)
def test_the_forms_of_one_file(content):
    X, y = read(content)
    assert (X.toarray().tolist(), y.tolist()) == ([[0.5, 0, 2], [0] * 3, [0, -1.5, 0]], [1, -1, -1])


def test_it_agrees_with_scikit_learn_even_with_the_indices_reversed():
    file = io.BytesIO()
    dump_svmlight_file(sparse.random(60, 9, 0.6, random_state=0), np.arange(60) % 3, file)
    X, y = load_svmlight_file(io.BytesIO(file.getvalue()))
    rows = map(str.split, file.getvalue().decode().splitlines())
    for content in file.getvalue(), "\n".join(" ".join([r[0], *r[:0:-1]]) for r in rows):
        data = read(content)
        assert ((data.X != X).nnz, data.y.tolist()) == (0, y.tolist())


def test_many_rows_without_features_may_come_first():
    assert read("-1\n" * 500 + "+1 2:1\n").X.shape == (501, 2)


def test_the_base_and_the_width_are_those_of_training():
    from_zero, from_one = read("-1 0:1 1:7\n+1 0:3 1:7\n"), read(PLAIN)
    assert read("-1 1:7", like=from_zero).X.toarray().tolist() == [[0, 7]]
    assert read("-1 1:7", like=from_one).X.toarray().tolist() == [[7, 0, 0]]
    assert read("-1", like=from_one).X.toarray().tolist() == [[0, 0, 0]]
    wider = read("2:1\n0:4 3:2 9:5\n", like=from_one)
    assert (wider.X.toarray().tolist(), wider.y) == ([[0, 1, 0], [0, 0, 2]], None)
    assert "2 values outside the training file's indices, 1 to 3, on line 2" in wider.notes[0]
    assert read(PLAIN, index_base=0).X.shape == (3, 4)


def test_missing_values():
    text = "a 1:2\nb 1:nan 2:1\nb 2:3\na 1:7\n"
    with pytest.raises(cs.InputError, match=r"line 2 \(index 1\)"):
        read(text)
    assert read(text, missing="drop").lines.tolist() == [1, 3, 4]
    assert read(text, missing="mean").X.toarray()[1].tolist() == [3, 1]
    with pytest.raises(cs.InputError, match="stores no means"):
        read(text, like=read(text, missing="drop"), missing="mean")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 1000000000000:1", {}, "past the limit of 5,000,000"),
        (PLAIN + "1 1: 2 4", {}, "Line 4 has '4' where index:value"),
        ("1 1.0:2\n-1 1.0:3", {}, "Line 1 has '1.0:2' where index:value"),
        ("1 2000000000:1", {}, "past the limit"),
        (f"1 {'9' * 5000}:1\n{PLAIN}", {}, "past the limit"),
        (PLAIN + "1 2:1 2:3", {}, "Line 4 has the index 2 twice"),
        (PLAIN + "1 2:1 3", {}, "Line 4 has '3'"),
        (PLAIN + "1 -2:1", {}, "Line 4 has '-2:1'"),
        (PLAIN + "1 2:1_0", {}, "Line 4 has '2:1_0'"),
        (PLAIN + "1 2:1e999", {}, "Line 4"),
        (PLAIN + "1 2:1,500", {}, "decimal point"),
        (PLAIN + "1,2 2:1", {}, "several labels"),
        (PLAIN + "2:1", {}, r"line 4 \(the label\)"),
        ("1:1\n2:1", {}, "needs a label"),
        ("1 0:1", {"index_base": 1}, "Line 1 has the index 0"),
        (PLAIN, {"label": 1}, "no meaning"),
        (PLAIN, {"ignore": 2}, "no meaning"),
    ],
)
def test_a_bad_file_is_refused(text, options, message):
    with pytest.raises(cs.InputError, match=message):
        read(text, **options)


def test_the_limit_on_an_index_can_be_raised_and_spares_test_files():
    wide = "1 16777216:1\n-1 1:1"
    with pytest.raises(cs.InputError, match="max_mb=6711"):
        read(wide)
    assert read(wide, max_mb=6711).X.shape == (2, 2**24)
    assert read(wide, like=read(PLAIN)).X.toarray().tolist() == [[0, 0, 0], [1, 0, 0]]


STORED = {
    "n_features": 3,
    "classes": ["-1", "+1"],
    "class_values": [-1.0, 1.0],
    "columns": ["id", "x", "t", "y"],
    "header": True,
    "label": 3,
    "ignored": [0],
    "categories": [[2, ["a", "b"]]],
    "index_base": None,
    "means": [2.0, 0.5, 0.5],
    "fill_missing": False,
    "na_values": None,
    "merge": True,
}


TABLE = "id,x,t,y\n5,1,a,-1\n6,3,b,+1\n"


def saved_with(data, path, stored=None):
    """Save a model of the data, and return its file's layout. Then put `stored` in its place."""
    cs.save(cs.FileModel(cs.ConvexSVC().fit(*data), data.layout), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    written = header["model"]["layout"]
    header["model"]["layout"] = stored or written
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    return written


def test_the_stored_layout_never_changes(tmp_path):
    table, path = read(TABLE, ignore="id"), tmp_path / "model"
    unused = dict.fromkeys(["serial_numbers", "encoding", "decimal", "sheet"])
    in_format_2 = {"task": "classification", "delimiter": ",", "skip": 0, "arrays": [], **unused}
    in_format_3 = {"units": [], "dates": None, "drop_missing": False}
    assert saved_with(table, path, STORED) == STORED | in_format_2 | in_format_3
    assert cs.load(path).layout == table.layout
    for data in table, read(PLAIN), read(PLAIN, missing="mean", na_values="x"):
        saved_with(data, path)
        assert cs.load(path).layout == data.layout


@pytest.mark.parametrize(
    "damage",
    [
        *({name: {}} for name in STORED),
        {"other": 1},
        {"task": "ranking"},
        {"task": "regression"},
        {"classes": [], "class_values": None},
        {"n_features": 4},
        {"n_features": True},
        {"classes": ["a"]},
        {"class_values": [1.0, -1.0]},
        {"columns": ["x", "x", "t", "y"]},
        {"label": 4},
        {"label": None},
        {"ignored": [3]},
        {"categories": [[0, ["a", "b"]]]},
        {"categories": [[2, []]]},
        {"index_base": 1},
        {"units": [[2, "%"]]},
        {"dates": "myd"},
        {"means": [1.0]},
        {"means": [1.0, 1.0, {"$float": "nan"}]},
        {"means": None, "fill_missing": True},
    ],
    ids=str,
)
def test_a_damaged_layout_is_refused(damage, tmp_path):
    saved_with(read(TABLE, ignore="id"), tmp_path / "model", STORED | damage)
    with pytest.raises(cs.InputError, match=r"damaged: The layout( is malformed|'s field)"):
        cs.load(tmp_path / "model")
