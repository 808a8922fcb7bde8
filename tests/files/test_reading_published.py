"""The habits of published data sets, and test files that are saved unlike their training file."""

import numpy as np
import pytest
from test_reading_tables import notes, numbered, read

import convexsvm as cs

# x = (0, 1, 3, 4) under the linear kernel, with the rows in another order.
KERNEL = "+1 0:3 1:0 2:3 3:9 4:12\n-1 0:1 1:0 2:0 3:0 4:0\n-1 0:2 1:0 2:1 3:3 4:4\n"
LAST_ROW = "+1 0:4 1:0 2:4 3:12 4:16\n"


@pytest.mark.parametrize(("text", "x"), [(KERNEL, [3, 0, 1]), (KERNEL + LAST_ROW, [3, 0, 1, 4])])
def test_kernel_values_follow_the_serial_numbers_and_are_never_taken_for_features(text, x):
    with pytest.raises(cs.InputError, match="precomputed kernel"):
        read(text)
    assert read(text, index_base=0).X.shape[1] == 5
    training = read(text, precomputed=True)
    assert training.X.tolist() == np.outer(x, x).tolist()
    for start in "1 0:?", "1 0:77", "1":
        assert read(f"{start} 1:0 2:2 3:6 4:8", like=training).X.tolist() == [[2 * v for v in x]]
    with pytest.raises(cs.InputError, match="kernel values at the indices up to"):
        read("1 1:2", like=training)


def test_kernel_values_lose_the_columns_of_the_rows_that_are_left_out():
    assert read(KERNEL, precomputed=True, classes=[-1]).X.tolist() == [[0, 0], [0, 1]]
    with pytest.raises(cs.InputError, match="Line 4 needs its own serial number"):
        read(KERNEL + KERNEL, precomputed=True)
    with pytest.raises(cs.InputError, match="has 2 for 3 rows"):
        read("1,0,a\n0,1,b\n1,1,b\n", precomputed=True)


def test_features_that_count_from_zero_are_not_taken_for_a_kernel():
    assert read("1 0:1 1:5 2:7 3:1\n-1 0:2 1:3 2:4").X.shape == (2, 4)


@pytest.mark.parametrize("marker", ["-999", "-999.0", "-9.99e2"])
@pytest.mark.parametrize(
    "text",
    [
        'a,y\n-999.00,0\n"1,200.5",1\n5,0\n',
        "a;y\n-999,0;0\n1200,5;1\n5;0\n",
        "a,y\n−999,0\n1200.5,1\n5,0\n",
        "a,y\n-0999,0\n1200.5,1\n5,0\n",
        "a,y\n7,-999.000\n1200.5,1\n5,0\n",
        "0 1:-9.99E+02\n1 1:1200.5\n0 1:5\n",
    ],
)
def test_a_numeric_marker_covers_every_spelling_of_its_number(text, marker):
    data = read(text, na_values=marker, missing="drop")
    assert (data.X.sum(), data.y.tolist()) == (1205.5, [1, 0])


def test_markers_can_be_added_to_the_usual_ones_and_a_likely_one_is_pointed_out():
    text = "a,y\n-999,0\nNA,1\n5,0\n6,1\n"
    assert read(text, na_values=["usual", -999], missing="drop").lines.tolist() == [4, 5]
    assert "use na_values=('usual', '-999')" in notes(read(text, missing="drop"))
    assert "use na_values=('NA', '-999')" in notes(read(text, na_values="NA", missing="drop"))


@pytest.mark.parametrize("number", [lambda i: i + i // 7, lambda i: i * i, lambda i: i * 7 % 31])
def test_row_numbers_with_gaps_are_pointed_out(number):
    assert "row identifiers" in notes(read(numbered(lambda i: f"{number(i)},1,{i % 2}")))
    assert "identifiers" not in notes(read(numbered(lambda i: f"{number(i) % 20},1,{i % 2}")))


def test_row_numbers_with_gaps_under_a_header_that_omits_them():
    data = read("x,y\n" + "".join(f"{3 * i},{i % 4},{i % 2}\n" for i in range(12)))
    assert (data.feature_names, data.label_name) == (("x",), "y")


def test_a_space_after_a_colon():
    assert read("-1 1: .50 2:\t3\n+1 1: 3").X.toarray().tolist() == [[0.5, 3], [3, 0]]
    with pytest.raises(cs.InputError, match=r"line 1 \(index 1"):
        read("-1 1: 22:3\n+1 1: 3")


def test_runs_of_tabs_are_one_separator_only_if_the_rows_then_agree():
    assert read("a\tb\ty\n1\t\t2\tp q\n3\t4\t\t\tr\n").X.tolist() == [[1, 2], [3, 4]]
    assert read("1\t\t0\n\t4\t1\n3\t\t1\n", missing="mean").X.tolist() == [[1, 4], [2, 4], [3, 4]]


@pytest.mark.parametrize("row", ["{c},{u},{v}", "{u},{v},{c}", "{n},{u},{v}", "{u},{v},{n}"])
def test_a_header_that_omits_the_label(row):
    rows = [row.format(c="pq"[i % 2], n=i % 2, u=i + 0.5, v=10 * i) for i in range(4)]
    text = ";;; a note\n\nU,V\n\n" + "\n".join(rows)
    training = read(text)
    for data in training, read(text, like=training), read(f"U,V\n{rows[0]}", like=training):
        assert (data.feature_names, data.X[0].tolist()) == (("U", "V"), [0.5, 0])
        assert data.y[0] in ("p", 0)


def test_a_header_that_omits_either_end_needs_the_label_named():
    text = "U,V\n0,5,1\n1,6,1\n0,7,0\n1,8,0\n"
    with pytest.raises(cs.InputError, match="label=1 or label=3"):
        read(text)
    assert read(text, label=1).y.tolist() == [0, 1, 0, 1]
    assert read(text, label=3).y.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("placeholder", ["?", "unknown", "-", "0", "-999.0"])
@pytest.mark.parametrize("training", ["x,y\n1,a\n2,b\n", "x,y\n1,1\n2,2\n", "1 1:1\n2 1:2\n"])
def test_any_placeholder_for_the_labels_of_a_test_file(training, placeholder):
    for text in "x,y\n5,{0}\n6,{0}\n", "{0} 1:5\n{0} 1:6\n":
        data = read(text.format(placeholder), like=read(training))
        assert (data.X.sum(), data.y) == (11, None)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_test_file_with_some_labels_keeps_all_its_rows(task):
    training = read("x,y\n1,1\n2,2\n", task=task)
    data = read("x,y\n5,1\n6,tbd\n", like=training)
    assert (len(data.X), data.y) == (2, None)
    assert read("x,y\n5,1\n6,tbd\n", like=training, missing="drop").y.tolist() == [1]
    assert read("x,y\n5,+1\n6,+1\n", like=training).y.tolist() == [1, 1]


def test_every_columns_fault_is_reported_with_arguments_that_work():
    rows = (
        f"p{i},{'AB ' * (i % 4 == 0)}{1000 + i},{i / 7 if i else '-'},{'' if i else 1},{i % 2}"
        for i in range(20)
    )
    text = "name,ticket,x,cabin,y\n" + "\n".join(rows)
    with pytest.raises(cs.InputError) as caught:
        read(text)
    *findings, advice = str(caught.value).splitlines()[1:]
    expected = ["'ticket' holds identifiers", "'-' in column 'x'", "'cabin' (95%)", "'name'"]
    for finding, words in zip(findings, expected, strict=True):
        assert words in finding
    options = {"ignore": ("ticket", "name"), "na_values": ("usual", "-"), "missing": "mean"}
    assert advice == f"It can be read with {', '.join(f'{k}={v!r}' for k, v in options.items())}."
    assert read(text, **options).X.shape == (20, 2)
    assert "rather than drop" in notes(read(text, ignore=[1, 2], categorical=3, missing="drop"))
    with pytest.raises(cs.InputError, match=r"No row is left.*'cabin'"):
        read(text, ignore=[1, 2], na_values="-", missing="drop")


def test_no_arguments_are_advised_unless_they_were_seen_to_work():
    with pytest.raises(cs.InputError, match="row identifiers") as caught:
        read(numbered(lambda i: f"p{i},q{i},{i % 2}"))
    assert "can be read" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"encoding": "cp1251"}, lambda text: text.encode("cp1251")),
        ({"decimal": ","}, lambda text: text.replace(",", "\t").replace("1234", "1.234")),
        ({"delimiter": ":"}, lambda text: text.replace(",", ":")),
        ({"skip": 2}, lambda text: "by,me,now\n1,2,3\n" + text),
        ({"skip": 1}, lambda text: "2,3\n" + text.partition("\n")[2]),
    ],
)
def test_a_test_file_may_be_saved_as_the_training_file_was_or_not(options, saved):
    plain = "x,t,y\n1234,да,p\n5,нет,q\n6,да,q\n"
    training = read(saved(plain), **options)
    for content in saved(plain), plain, plain.partition("\n")[2], plain.encode("utf-16"):
        assert read(content, like=training).X.tolist() == [[1234, 1, 0], [5, 0, 1], [6, 1, 0]]


def test_a_libsvm_file_may_lack_the_title_that_training_skipped():
    training = read("2 rows\n1 1:3\n-1 1:4\n", skip=1)
    for text in "1 row\n1 1:5", "1 1:5":
        assert read(text, like=training).X.toarray().tolist() == [[5]]


def test_a_column_of_weights_is_no_feature_and_later_files_may_lack_it():
    text = "x,y,w\n1,a,2\n2,b,0.5\n3,b,\n"
    data = read(text, sample_weight="w", missing="drop")
    assert (data.X.tolist(), data.sample_weight.tolist()) == ([[1], [2]], [2, 0.5])
    assert read("x\n7\n", like=data).X.tolist() == [[7]]
    for cell in "", "-1", "heavy":
        with pytest.raises(
            cs.InputError, match=r"Line 4 .* column 'w'|weights in column 'w'.* line 4"
        ):
            read(text.rstrip() + cell, sample_weight="w", missing="mean")


def test_a_column_of_groups_is_no_feature_and_later_files_may_lack_it():
    text = "x,y,patient\n1,a,p7\n2,b,p3\n3,b,p7\n"
    data = read(text, groups="patient")
    assert (data.X.tolist(), data.groups.tolist()) == ([[1], [2], [3]], [0, 1, 0])
    assert read("x\n7\n", like=data).X.tolist() == [[7]]
    with pytest.raises(cs.InputError, match="line 5"):
        read(text + "4,a,\n", groups="patient")
