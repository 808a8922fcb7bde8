"""`read_data` for regression, whose labels are numbers, and for one-class, which needs none."""

import io

import numpy as np
import pytest

import convexsvm as cs


def read(text, **options):
    return cs.read_data(io.StringIO(text), **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,z\n0,1\n1,1234.5\n2,-3\n", {}),
        ("0,1\n1,1234.5\n2,-3\n", {}),
        ("z;x\n1;0\n1.234,5;1\n−3;2\n", {"label": "z"}),
        ("1\n1234.5 1:1\n-3e0 1:2\n", {}),
        ("x,z\n0,1\n5,NA\n1,1234.5\n2,-3\n", {"missing": "mean"}),
        ("x,z\n0,1\n5,-999.0\n1,1234.5\n2,-3\n", {"missing": "drop", "na_values": "-999"}),
    ],
)
def test_a_regressions_labels_are_numbers(text, options):
    data = read(text, task="regression", **options)
    np.testing.assert_array_equal(data.y, np.array([1, 1234.5, -3]), strict=True)
    assert (data.X @ np.ones(1)).tolist() == [0, 1, 2]
    assert "task='regression'" in repr(data)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,z\n0,1\n1,tall\n2,3\n", {}, "Line 3 has 'tall'.*'usual', 'tall'"),
        ("x,z\n0,u\n1,v\n", {}, "must hold plain numbers.*another column"),
        ("x,z\n0,1\n1,\n2,3\n", {}, r"line 3 \(the label\)"),
        ("x,z\n0,1\n1,1e999\n", {}, "Line 3 has inf"),
        ("1,5 1:1\n2 1:2\n", {}, "decimal point"),
        ("x,z\n0,1\n1,2\n", {"classes": [1]}, "no meaning for regression"),
        ("x,z\n0,1\n1,2\n", {"categorical": "z"}, "Take it out"),
    ],
)
def test_what_is_not_a_value_is_refused(text, options, message):
    with pytest.raises(cs.InputError, match=message):
        read(text, task="regression", **options)


def test_continuous_classes_suggest_regression():
    with pytest.raises(cs.InputError, match="task='regression'"):
        read("".join(f"{i},{i / 7}\n" for i in range(12)))


@pytest.mark.parametrize(("first", "n_rows"), [("1", 5), ("1.5", 4)])
def test_0_and_1_are_a_header_only_above_fractions(first, n_rows):
    text = f"0,1\n{first},2.5\n2,3.5\n3,4.5\n4,7\n"
    assert len(read(text, task="regression").y) == n_rows


@pytest.mark.parametrize(
    ("text", "options", "X", "y"),
    [
        ("a,b\n1,2\n3,4\n", {}, [[1, 2], [3, 4]], None),
        ("1,2\n3,4\n", {}, [[1, 2], [3, 4]], None),
        ("a\n1,5\n3\n", {}, [[1.5], [3]], None),
        ("a,b\n1,u\n3,v\n", {"label": "b"}, [[1], [3]], ["u", "v"]),
        ("a,b\n1,u\n3,v\n4,u\n", {"classes": "u"}, [[1], [4]], ["u", "u"]),
        ("7,1,2\n8,3,4\n", {"ignore": 1}, [[1, 2], [3, 4]], None),
        ("1:1 2:2\n1:3 2:4\n", {}, [[1, 2], [3, 4]], None),
        ("+1 1:1 2:2\n-1 1:3 2:4\n", {}, [[1, 2], [3, 4]], [1, -1]),
    ],
)
def test_one_class_takes_labels_or_none(text, options, X, y):
    data = read(text, task="one_class", **options)
    again = read(text, like=data, classes=options.get("classes", ()))
    for each in data, again:
        assert (each.X @ np.eye(len(X[0]))).tolist() == X
        assert y == (None if each.y is None else each.y.tolist())


def test_one_class_does_not_guess():
    assert "label='y'" in read("x,y\n1,0\n2,1\n3,0\n4,0\n5,1\n7,0\n", task="one_class").notes[0]
    with pytest.raises(cs.InputError, match="could be one number"):
        read("a\n1,5\n3,25\n", task="one_class")
    data = read("1,2\n3,4\n", task="one_class")
    with pytest.raises(cs.InputError, match="Name a label column"):
        read("9,1,2\n8,3,4\n", like=data)
    assert read("9,1,2\n8,3,4\n", like=data, label=1).X.tolist() == data.X.tolist()
    with pytest.raises(cs.InputError, match="training has fixed it"):
        read("1,2\n", like=data, task="regression")


def test_a_file_model_does_only_what_its_task_allows():
    data = read("x,z\n0,0\n1,1\n2,3\n", task="regression")
    model = cs.FileModel(cs.ConvexSVR(kernel="linear", C=10, epsilon=0.5).fit(*data), data.layout)
    assert model.score(data) == pytest.approx(1 - 0.25 / (14 / 9))  # Each error is ½.
    with pytest.raises(cs.InputError, match="no scores"):
        model.decision_function(data)
    with pytest.raises(cs.InputError, match="its task"):
        cs.FileModel(cs.ConvexOneClassSVM().fit(data.X), data.layout)
