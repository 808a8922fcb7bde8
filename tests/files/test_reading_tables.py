"""`read_data` on tables: one table saved in many ways, and the files that it must question."""

import bz2
import codecs
import gzip
import io
import lzma
import sys

import numpy as np
import pytest

import convexsvm as cs

ROWS = [
    ["größe", "colour", "mass", "label"],
    ["1.5", "red", "1234.5", "yes"],
    ["-0.25", "blue", "20", "no"],
    ["3", "red", "1000000", "yes"],
    ["4.75", "green", "7", "no"],
]
X = [[1.5, 0, 0, 1, 1234.5], [-0.25, 1, 0, 0, 20], [3, 0, 0, 1, 1e6], [4.75, 0, 1, 0, 7]]
Y = ["yes", "no", "yes", "no"]
NAMES = ("größe", "colour=blue", "colour=green", "colour=red", "mass")


def saved(delimiter=",", cell="{}", end="\n", rows=ROWS):
    return "".join(delimiter.join(map(cell.format, row)) + end for row in rows)


def read(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return cs.read_data(io.BytesIO(data), **options)


def notes(data):
    return " ".join(data.notes)


CSV, GERMAN = saved(), saved(";").replace(".", ",")
FORMS = {
    "comma": CSV,
    "semicolon": saved(";"),
    "tab": saved("\t"),
    "bar": saved("|"),
    "aligned with spaces": saved(" ", "{:>9}"),
    "decimal comma": GERMAN,
    "decimal comma and tab": GERMAN.replace(";", "\t"),
    "decimal comma and space": GERMAN.replace(";", " "),
    "decimal comma in quotes": saved(cell='"{}"').replace(".", ","),
    "thousands commas": CSV.replace("1234", '"1,234').replace("4.5", '4.5"'),
    "thousands points": GERMAN.replace("1234", "1.234").replace("1000000", "1.000.000"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234").replace("1000000", "1 000 000"),
    "thousands apostrophes": saved(";").replace("1234", "1'234"),
    "lakhs": saved("\t").replace("1000000", "10,00,000"),
    "exponents": CSV.replace("1000000", "1E+06").replace("20", "2.0D+01"),
    "typographic minus": CSV.replace("-", "−"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": saved("\t", end="\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"),
    "utf-16 with no mark": CSV.encode("utf-16-le"),
    "utf-32": CSV.encode("utf-32"),
    "windows-1252": CSV.encode("cp1252"),
    "crlf": saved(end="\r\n"),
    "cr": saved(end="\r"),
    "mixed line ends": CSV.replace("yes\n", "yes\r\n"),
    "no final newline": CSV.rstrip(),
    "title": "Survey, 2024\n\n" + CSV,
    "padded title": "Survey;;;\nRows;4;;\n;;;\n" + GERMAN,
    "title over spaces": "The survey of the year 2024\n" + saved(" "),
    "title as wide as the table": "The survey of 2024\n" + saved(" "),
    "single quotes": saved(cell="'{}'"),
    "group names": "first,,second,\n" + CSV,
    "declared separator": "sep=;\n" + GERMAN,
    "comments": "# a note\n" + CSV.replace("no\n", "no\n# an, other, note, here\n"),
    "commented header": "# " + CSV,
    "code fence": f"```csv\n{CSV}```\n",
    "empty rows": CSV.replace("no\n", "no\n\n,,,\n  \n"),
    "trailing empty columns": saved(end=",,\n"),
    "some trailing empty columns": CSV.replace("no\n", "no,,\n"),
    "quotes": saved(cell='"{}"'),
    "comma and tab": saved(",\t"),
    "two files joined": CSV.replace("3,red", "größe,colour,mass,label\n3,red"),
    "markdown": saved(" | ").replace("\n", "\n|---|---|---|---|\n", 1),
    "spaces around cells": saved(cell=" {} "),
    "spaces around quotes": saved(" , ", '"{}"'),
    "label case": CSV.replace("1000000,yes", "1000000,Y es"),
    "category case": CSV.replace("3,red", "3,RED"),
    "totals": CSV + "Total,,1001261.5,\n",
    "row numbers from pandas": saved(rows=[[n - 1 if n else "", *r] for n, r in enumerate(ROWS)]),
    "row numbers from R": saved(" ", rows=[[n, *r] if n else r for n, r in enumerate(ROWS)]),
    "row names from R": saved(
        " ", '"{}"', rows=[[9 - n, *r] if n else r for n, r in enumerate(ROWS)]
    ),
    "gz": gzip.compress(CSV.encode(), mtime=0),
    "bz2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(GERMAN.encode("utf-16")),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_the_same_however_it_was_saved(form):
    for data in read(FORMS[form]), read(FORMS[form], like=read(CSV)):
        assert (data.X.tolist(), data.y.tolist()) == (X, Y)
        assert (data.feature_names, data.label_name) == (NAMES, "label")


@pytest.mark.parametrize("form", ["comma", "tab", "decimal comma", "aligned with spaces"])
@pytest.mark.parametrize("title", ["", "Results\n"])
def test_no_header(form, title):
    data = read(title + FORMS[form].split("\n", 1)[1])
    assert (data.X.tolist(), data.y.tolist(), data.label_name) == (X, Y, "column 4")


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("3,99 -1\n-4,36 +1\n6,36 -1\n", " "),
        ("Smith, J;a\nSmith, J;b\nSmith, J;a\n", ";"),
        ("Survey, 2024\n\nx|y\nDoe, K|0\nDoe, K|1\nRoe, L|0\n", "|"),
        ("a|b\t-1\na|b\t+1\na|b\t-1\n", "\t"),
        ("x,y\na|b,0\na|c,1\na|b,1\n", ","),
        ("1,a|b,0\n2,a|c,1\n3,a|b,1\n", ","),
        ("1, 2, a\n3, 4, b\n5, 6, a\n", ","),
        ("Survey, 2024\nx;t;y\n1,5;Rio, BR;0\n2,5;Rio, BR;1\n3,5;Oslo;0\n", ";"),
        ("Results\n-6,41 2,5 -1\n4,13 1,5 +1\n3,07 0,5 -1\n", " "),
        ("x,y\nRoom 1,0\nRoom 2,1\nRoom 1,1\n", ","),
        ("1,5;2,5;a\n3,5;4,5;b;;\n5,5;6,5;a\n", ";"),
        ('"it\'s; so",1,a\n"no; \'tis",2,b\n"it\'s; so",3,a\n', ","),
    ],
)
def test_the_delimiter_is_told_from_marks_within_cells(text, delimiter):
    data = read(text)
    assert (data.layout.delimiter, len(data.y)) == (delimiter, 3)


def test_rows_that_two_marks_would_split_are_questioned_once():
    text = "Room 1,0\nRoom 1,1\n"
    with pytest.raises(cs.InputError, match=r"could be split .* delimiter=','"):
        read(text)
    assert read(text, like=read(text, delimiter=",")).y.tolist() == [0, 1]


def test_a_file_on_disk_that_pandas_reads_in_parts(tmp_path):
    path, n = tmp_path / "plain.gz", 2**19
    rows = ["07,2.50000000000,+1\n"] * n
    path.write_text("".join(['Title\n\nt,"x \nx",y\na,1,-1\n', *rows]))
    data = cs.read_data(path, categorical="t")
    assert (data.feature_names, data.layout.classes) == (("t=07", "t=a", "x x"), ("-1", "+1"))
    assert (data.X.sum(axis=0).tolist(), data.lines[-1]) == ([n, 1, 2.5 * n + 1], n + 5)
    path.write_text("".join(["t,x,y\na,1,-1\n", *rows]))
    assert cs.read_data(path, categorical="t").feature_names == ("t=07", "t=a", "x")


def test_paths_standard_input_and_open_files(tmp_path, monkeypatch):
    (tmp_path / "t.CSV").write_bytes(FORMS["gz"])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["xz"])))
    for source in tmp_path / "t.CSV", str(tmp_path / "t.CSV"), "-", io.StringIO(CSV):
        rows, labels = cs.read_data(source)
        assert (rows.tolist(), labels.tolist()) == (X, Y)


@pytest.mark.parametrize(("delimiter", "decimal"), [(",", "."), (";", ",")])
@pytest.mark.parametrize("suffix", ["", "\u00a0"], ids=["by pandas", "by cell"])
def test_numbers_are_correctly_rounded(delimiter, decimal, suffix):
    generator = np.random.default_rng(0)
    values = generator.normal(size=500) * 10.0 ** generator.integers(-30, 30, 500)
    cells = [f"{value:.17g}" for value in values] + ["0.500000000000000166533453693773481063545"]
    rows = [[cell.replace(".", decimal) + suffix, n % 2] for n, cell in enumerate(cells)]
    assert read(saved(delimiter, rows=rows)).X[:, 0].tolist() == list(map(float, cells))


def test_each_row_knows_its_line():
    data = read('Title\n\nx,t,y\n1,"a\nb",p\n\n# note\n2,c,q\n3,c,p\n')
    assert data.lines.tolist() == [4, 8, 9]
    assert all(word in notes(data) for word in ("'Title'", "comments on line 7", "end of line 4"))


def test_numeric_labels_sort_as_numbers_and_keep_their_spelling():
    data = read("1,+1\n2,1.0\n3,-1\n4,1\n5,+1\n")
    assert (data.y.tolist(), data.layout.classes) == ([1, 1, -1, 1, 1], ("-1", "+1"))
    assert "'+1' = '1.0' = '1'" in notes(data)
    assert read("1,10\n2,9\n").layout.classes == ("9", "10")


def test_merging_is_noted_and_can_be_refused():
    text = "x,y\n1,Aa\n2,AA\n3,Aa\n4,b\n"
    assert read(text).y.tolist() == ["Aa", "Aa", "Aa", "b"]
    assert "'Aa' = 'AA' in column 'y'. merge=False" in notes(read(text))
    assert read(text, merge=False).layout.classes == ("AA", "Aa", "b")


def test_numbers_among_text_labels_are_merged_too():
    text = "x,y\n1,1\n2,+1\n3,1\n4,other\n5,other\n"
    assert read(text).y.tolist() == ["1", "1", "1", "other", "other"]
    assert read("x,y\n1,1.0\n", like=read(text)).y.tolist() == ["1"]
    assert read(text, merge=False, classes=["1", "other"]).lines.tolist() == [2, 4, 5, 6]


def test_booleans_keep_their_spelling():
    text = "t,y\nTRUE,p\nFALSE,q\n,q\n"
    training = read(text, merge=False, missing="drop")
    assert training.feature_names == ("t=FALSE", "t=TRUE")
    assert read(text, like=training, missing="drop").X.tolist() == [[0, 1], [1, 0]]


def test_text_keeps_its_spelling_however_far_down_a_long_file():
    data = read(
        "t,x,y\na,1,1\n" + "07,2,+1\n" * 300_000 + ' "07",3 ,-1\n07,\u00a04,-1\n', categorical="t"
    )
    assert (data.feature_names, data.layout.classes) == (("t=07", "t=a", "x"), ("-1", "+1"))
    assert data.X[-2:, 2].tolist() == [3, 4]


@pytest.mark.parametrize("row", ["1,2,p,4", "1,2"])
def test_a_row_of_the_wrong_width_is_found_however_far_down(row):
    with pytest.raises(cs.InputError, match=f"Line {2**18 + 1} has"):
        read("1,2,p\n" * 2**18 + f"{row}\n3,4,q\n")


def test_repeated_names_are_noted_and_matched_in_their_order():
    training = read("a,b,a,y\n1,2,3,p\n4,5,6,q\n")
    assert "'a (2)'" in notes(training)
    assert read("y,b,a,a\np,2,1,3\n", like=training).X.tolist() == [[1, 2, 3]]


def test_choosing_columns_and_classes():
    data = read(CSV, label="Colour", ignore=[1, "label"], classes=["RED", "blue"])
    assert (data.X.tolist(), data.y.tolist()) == ([[1234.5], [20], [1e6]], ["red", "blue", "red"])
    assert "1 row of other classes" in notes(data)
    assert read(CSV, ignore=[-1, 3]).label_name == "colour"
    assert read("1,a\n2,b\n1,b\n", categorical=1).X.tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,target\n5,6,0\n7,8,1\n", ("0", "1")),
        ("0,1,2\n5,6,0\n7,8,1\n5,3,0\n7,3,1\n", ("0", "1")),
        ("0,1,2\n5,6,0\n7,8,1\n", ("0", "1")),
        ("0,1,2,3\n5,6,7,3\n7,8,9,1\n", ("0", "1", "2")),
        (",0,1,2\n0,5,6,2\n1,7,8,1\n", ("0", "1")),
        ("0,1,2\n5,6,2\n7,8,1\n", ("column 1", "column 2")),
        ("0,1\n1,0\n3,0\n", ("column 1",)),
        ("a,a,y\n5,6,0\n7,8,1\n", ("a", "a (2)")),
        ("a,b,\n5,6,0\n7,8,1\n", ("a", "b")),
        ("hue,y\nred,p\nblue,q\nred,q\n", ("hue=blue", "hue=red")),
        ("red,p\nblue,q\nred,q\nblue,p\n", ("column 1=blue", "column 1=red")),
        ("0,1,1\n5,6,0\n7,8,1\n", ("column 1", "column 2")),
    ],
)
def test_unusual_headers(text, names):
    assert read(text).feature_names == names


@pytest.mark.parametrize("text", ["l0,yes\n1,no\n2,yes\n", "hot,no\ncool,yes\nmild,yes\n"])
def test_a_header_that_could_be_a_row_is_noted(text):
    assert "Took line 1 as the header" in notes(read(text))


GAPS = "x,t,y\n1,a,p\n,b,q\n3,NA,p\n8,a,q\n4,a,\n"


def test_missing_values_are_dropped_or_filled_on_request_and_never_silently():
    with pytest.raises(cs.InputError, match=r"line 3 .*line 4 .*line 6 .*'mean'.*'drop'"):
        read(GAPS)
    dropped, filled = read(GAPS, missing="drop"), read(GAPS, missing="mean")
    assert (dropped.X.tolist(), dropped.lines.tolist()) == ([[1, 1], [8, 1]], [2, 5])
    assert "lines 3, 4, 6" in notes(dropped)
    assert filled.X.tolist() == [[1, 1, 0], [4, 0, 1], [3, 2 / 3, 1 / 3], [8, 1, 0]]
    assert "no label: line 6" in notes(filled)
    assert "2 rows: lines 3, 4" in notes(filled)
    assert read("x,t\n?,b\n100,a\n", like=filled, missing="mean").X[:, 0].tolist() == [4, 100]


def test_the_markers_of_missing_values_can_be_replaced():
    data = read("x,t,y\n1,NA,p\n-999.0,EU,q\n3,EU,q\n", na_values=["-999"], missing="drop")
    assert data.X.tolist() == [[1, 0, 1], [3, 1, 0]]


def numbered(row, n=30):
    return "name,x,y\n" + "".join(row(i) + "\n" for i in range(n))


MANY = "5,6,a\n7,8,b\n" * 5


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("x,y\n1,a\n2x,b\n3,a\n", "Line 3 has '2x' in column 'x'", {"categorical": "x"}),
        ("x,y\n1,a\n2,b\n-,a\n3,a\n", "Line 4 has '-'", {"na_values": "-", "missing": "drop"}),
        (numbered(lambda i: f"{'none' if i % 4 else i},1,{i % 2}"), "'none'", {"ignore": "name"}),
        ("x,y\n1,0\n2,1\n3,l\n4,1\n5,0\n", "Line 4 has the label 'l'", {"categorical": "y"}),
        (numbered(lambda i: f"p{i},1,{i % 2}"), "row identifiers", {"ignore": "name"}),
        (numbered(lambda i: f"a,1,{i / 7}"), "looks continuous", {"categorical": "y"}),
        (numbered(lambda i: f"a,1,{i * 25}"), "looks continuous", {"categorical": "y"}),
        (numbered(lambda i: f"{i % 5} {'k' * (i % 2)}g,1,{i % 2}"), "'g'", {"categorical": 1}),
        (numbered(lambda i: f"1/{i % 3 + 1}/2024,1,{i % 2}"), "Day and month", {"dates": "dmy"}),
        ("x;y\n1,234;a\n5;b\n", "1234 with decimal='.' and 1.234 with", {"decimal": ","}),
        ("x;y\n1.234;a\n5;b\n", "Line 2 has '1.234'", {"decimal": "."}),
        ("x\ty\n1.234\ta\n500\tb\n", "Line 2 has '1.234'", {"decimal": ","}),
        ("2019,2020,kind\n" + MANY, "could be a header or a row", {"header": True}),
        ("2019,2020,kind\n" + MANY[:24], "could be a header or a row", {"header": True}),
        ("x,y\n-,a\n-,b\n-,a\n1,b\n2,a\n", "Line 2 has '-'", {"categorical": "x"}),
        ("1,2,rare\n" + MANY, "could be a header or a row", {"header": False}),
        (b"x,y\n1,a\n2,\x81\n", "Line 3", {"encoding": "latin-1"}),
        ("1:2:a\n3:4:b\n", "delimiter", {"delimiter": ":"}),
        ("by,me,now\nx,z,y\n1,1,a\n2,1,b\n", "Line 2 has 'x'", {"skip": 1}),
        ("x,z,y\n1,,a\n2,,b\n", "Every value is missing in column 'z'", {"ignore": "z"}),
    ],
)
def test_a_doubtful_file_gets_a_message_and_an_option_that_settles_it(text, message, remedy):
    with pytest.raises(cs.InputError, match=message):
        read(text)
    assert len(read(text, **remedy).y) >= 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("x,y\n", {}, "no rows"),
        ("x,z,y\n1,2,a\n3,b\n4,5,b\n", {"missing": "mean"}, "Line 3 has 2 cells"),
        ("x,z,y\n1,2,a\n3,4,b,5\n4,5,b\n", {}, "Line 3 has 4 cells"),
        ("1,2\n1,2,a\n3,4,b\n4,5,b\n", {}, "Line 1 has 2 cells"),
        ('x,y\n1,a\n2,b\n3,"a\n4,b\n', {}, "Line 4 has a quote"),
        ("x;y\n1,5;a\n2,5;b\n3.5;a\n", {}, "Line 4 has '3.5'"),
        ("x,y\n1,a\ninf,b\n2,a\n", {}, "Line 3 has inf"),
        ("x,y\n1,a\n1_0,b\n2,a\n", {}, "Line 3 has '1_0'"),
        ("x,y\n1,a\n2\0,b\n", {}, "Line 3 holds a NUL"),
        (b"PK\x03\x04abc", {}, "workbook"),
        (FORMS["gz"][:-9], {}, "cut short"),
        (FORMS["xz"][:30] + bytes(40), {}, "damaged"),
        (CSV, {"max_mb": 1e-5}, "more than 1e-05 MB"),
        (CSV, {"label": "kind"}, "no column 'kind'.*'colour'"),
        (CSV, {"label": 0}, "from 1 to 4"),
        (CSV, {"label": "mass", "ignore": "mass"}, "cannot be ignored"),
        (CSV, {"classes": ["yes", "maybe"]}, "no class 'maybe'"),
        (CSV, {"index_base": 0}, "no meaning"),
        (CSV, {"missing": "zero"}, "'drop'"),
        (CSV, {"encoding": "klingon"}, "klingon"),
        (CSV, {"like": 3}, "Dataset or a Layout"),
    ],
)
def test_a_bad_file_or_option_is_refused(content, options, message):
    with pytest.raises(cs.InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_a_header_that_begins_as_a_binary_format_does(name, encoding):
    data = read(f"{name},âge,y\n1,2,a\n3,4,b\n".encode(encoding))
    assert (data.X.tolist(), data.feature_names) == ([[1, 2], [3, 4]], (name, "âge"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_last_line_of_a_long_file_can_decide_its_encoding(encoding):
    data = read(("x,y\n" + "1.5,tea\n" * 50_000 + "2.5,café\n").encode(encoding))
    assert data.y[-1] == "café"
    assert ("Line 50002 is not UTF-8" in notes(data)) == (encoding == "cp1252")


def test_a_file_that_expands_without_end_is_refused():
    with pytest.raises(cs.InputError, match="expands"):
        read(bz2.compress(b"\n" * 10**6) * 10**4)


def test_numbers_that_name_the_rows_are_pointed_out_but_kept():
    for text in numbered(lambda i: f"{i},1,{i % 2}"), "user_id,x,y\n70,1,a\n12,1,b\n":
        assert read(text).X.shape[1] == 2
        assert "row identifiers" in notes(read(text))


def test_many_categories_make_sparse_rows():
    data = read(numbered(lambda i: f"c{i % 300},{i},{i % 2}", 900))
    assert (data.X.shape, data.X[:, :300].nnz) == ((900, 301), 900)


def test_a_test_file_is_matched_by_name():
    data = read("Mass;note;COLOUR;Größe\n5;x;Red;2\n6;y;pink;1\n", like=read(CSV))
    assert (data.X.tolist(), data.y) == ([[2, 0, 0, 1, 5], [1, 0, 0, 0, 6]], None)
    assert "column 'note'" in notes(data)
    assert "'pink'" in notes(data)
    with pytest.raises(cs.InputError, match="needs a column 'mass'"):
        read("größe,colour,weight\n1,red,2\n", like=read(CSV))


@pytest.mark.parametrize(
    ("text", "labels"),
    [("2,red,5,NO", ["no"]), ("2,red,5", None), ("2,red,5,?", None), ("2 red 5 new", ["new"])],
)
def test_a_test_file_without_names_is_matched_by_order(text, labels):
    data = read(text, like=read(CSV).layout)
    assert data.X.tolist() == [[2, 0, 0, 1, 5]]
    assert labels == (None if data.y is None else data.y.tolist())


def test_matching_by_order_never_guesses():
    training = read("7,1,2,a\n9,3,4,b\n", ignore=1)
    for text, options in ("8,5,6,a", {}), ("5,6", {}), ("5,6,a", {"label": 3}):
        assert read(text, like=training, **options).X.tolist() == [[5, 6]]
    assert read("8,5,6", like=training, ignore=1).X.tolist() == [[5, 6]]
    for text, message in ("8,5,6", "one column fewer"), ("5", "needs 2"):
        with pytest.raises(cs.InputError, match=message):
            read(text, like=training)


def test_a_test_file_of_one_column():
    training = read("x;y\n1,5;0\n2,5;1\n")
    for text, options in ("x\n0,5\n2,0\n", {}), ("0,5\n2\n", {}), ("0,5\n2,0", {"decimal": ","}):
        data = read(text, like=training, **options)
        assert (data.X.tolist(), data.y) == ([[0.5], [2]], None)
    assert read("7,0\n2,1\n", like=training).y.tolist() == [0, 1]
    assert read("1.200\n", like=training).X.tolist() == [[1200]]
    assert read("1.25\n", like=training).X.tolist() == [[1.25]]
    for text, message in ("0,5\n2,0\n", "could be one number"), ('x\n1\n""\n2\n', "line 3"):
        with pytest.raises(cs.InputError, match=message):
            read(text, like=training)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,334.30", 1334.3),
        ("1.822,5 €", 1822.5),
        ("2 Jan 1970", 1),
        ("6:00 PM", 0.75),
        ("New York", 1),
    ],
)
@pytest.mark.parametrize("header", ["", "x\n", "New rows\nx\n"])
def test_a_lone_cell_is_not_split_at_its_spaces_or_commas(cell, value, header):
    data = read(f"{header}{cell}\n{cell}\n", like=read(f"x\ty\n{cell}\ta\n{cell}\tb\n"))
    assert (data.X.tolist(), data.y) == ([[value], [value]], None)


def test_two_cells_are_not_joined_into_one_number_or_time():
    assert read("u v\n5 100\n6 200\n", task="one_class").X.tolist() == [[5, 100], [6, 200]]
    text = "06:00:00,1\n18:00:00,2\n"
    assert read(text, like=read(text)).y.tolist() == [1, 2]


def test_a_row_that_repeats_numeric_names_is_not_skipped_silently():
    training = read("0,1,target\n5,6,0\n7,8,1\n")
    assert "Took line 1 as the header" in notes(read("1,0\n3,4\n", like=training))


def test_a_test_row_that_counts_up_is_a_row():
    training = read("a,b,c,y\n1,2,3,p\n4,5,6,q\n")
    assert read("0,1,2\n3,4,5\n6,7,8\n", like=training).lines.tolist() == [1, 2, 3]


def test_a_column_keeps_its_kind_in_a_test_file():
    training = read("x,t,y\n1,a,p\n2,b,q\n3,07,p\n")
    assert read("x,t\n1,07\n", like=training).X.tolist() == [[1, 1, 0, 0]]
    with pytest.raises(cs.InputError, match="Line 2 has 'one'"):
        read("x,t\none,a\n", like=training)


@pytest.mark.parametrize(
    ("last", "n_rows"),
    [("Total,3.5,a", 2), ("Sum,9,", 2), ("total,7,a", 3), ("Total loss,2,b", 3)],
)
def test_a_last_row_is_left_out_only_if_it_holds_totals(last, n_rows):
    data = read(f"kind,x,y\npart,1.25,a\npart,2.26,b\n{last}\n")
    assert (len(data.y), "line 4" in notes(data)) == (n_rows, True)


def test_a_test_file_loses_no_row_unremarked():
    training = read("red,1,p\nblue,3,q\n")
    data = read("red,\nblue,4\n,\nred,7\n,\n", like=training, missing="mean")
    assert data.X.tolist() == [[0, 1, 2], [1, 0, 4], [0, 1, 7]]
    assert "what is empty: line 3." in notes(data)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("n_blank", [1, 2, 70])
def test_blank_lines_at_the_end_take_no_row_with_them(tmp_path, end, n_blank):
    path = tmp_path / "t.csv"
    path.write_bytes(end.join(["x,y", "1,2", "3,4", *[""] * (n_blank + 1)]).encode())
    assert cs.read_data(path, task="regression").y.tolist() == [2, 4]
    path.write_bytes(end.join(["x,y", "1,2", "NA,NA", *[""] * (n_blank + 1)]).encode())
    with pytest.raises(cs.InputError, match="missing in 1 row: line 3"):
        cs.read_data(path, task="regression")


def test_years_are_a_header_unless_years_are_below_them():
    data = read("2021,2020,2019\n1,2,3\n4,5,6\n", task="regression")
    assert (data.feature_names, data.y.tolist()) == (("2021", "2020"), [3, 6])
    assert read("2019,2020,2021\n1990,1995,2000\n", task="regression").y.tolist() == [2021, 2000]


def test_a_title_over_one_column():
    training = read("x,y\n1.5,p\n3.5,q\n")
    assert read("Survey, 2024\nx\n1.500\n2.250\n", like=training).X.tolist() == [[1.5], [2.25]]
    assert read("Survey\nx\n1.5\n2\n", task="one_class").X.tolist() == [[1.5], [2]]
    for text, like in ("Survey\n1,5\n2,5\n", training), ("Survey\nx\n1,5\n2,5\n", None):
        with pytest.raises(cs.InputError, match="could be one number"):
            read(text, like=like, task=None if like else "one_class")


def test_no_date_is_read_from_the_clock():
    with pytest.raises(cs.InputError, match="Line 3 has 'today'"):
        read("d,y\n2024-01-01,p\ntoday,q\n2024-01-02,p\n")


def test_rows_that_no_mark_splits_evenly_are_questioned():
    with pytest.raises(cs.InputError, match=r"delimiter=';' or delimiter='\|'"):
        read("a;b|c\na;b;c|d\na;b|c|d\na;b|c\na;b|c\n")


@pytest.mark.parametrize("mark", "|;")
def test_a_mark_inside_a_cell_of_every_row_is_not_taken_for_the_delimiter(mark):
    rows = [[f"{'ab'[k % 2]}{mark}c", f"{k}.5", "yes" if k % 3 else "no"] for k in range(12)]
    spaced, with_commas = (saved(each, rows=[["tags", "size", "y"], *rows]) for each in (" ", ", "))
    with pytest.raises(cs.InputError, match="more than one way"):
        read(spaced)
    for data in read(spaced, delimiter="space"), read(with_commas):
        assert data.X[:, -1].tolist() == [k + 0.5 for k in range(12)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("My results\n46.77,e;f,-8.74,1\n18.33,c|d,45.33,0,7\n-6.60,c|d,93.61,0\n", 3),
        ("c0, c1, c2\ne;f, c|d, 0\ne;f, c|d, 0, 7\n", 3),
        ("c0|c1|c2|c3\n52,61|e;f|0|1\n2,88|e;f|4|1|7", 3),
        ("c0;c1\nc|d;1\na|b;0;7", 3),
        ("1\tc|d\tred\t0\n2\ta|b\tred\t1\t7\n", 1),
    ],
)
def test_a_ragged_table_is_not_split_at_a_mark_within_its_cells(text, line):
    with pytest.raises(cs.InputError, match=rf"Line {line} has \d cells, but the table has"):
        read(text)


def test_a_title_that_could_be_a_row_is_questioned():
    text = "Survey, 2024\n\nblue,1\nred,0\n"
    with pytest.raises(cs.InputError, match=r"a title or a row.*skip=1, or header=False"):
        read(text)
    assert read(text, skip=1).y.tolist() == [1, 0]
    assert read(text, header=False).y.tolist() == [2024, 1, 0]
    assert read(text.replace("1\n", "1\n\n")).y.tolist() == [2024, 1, 0]


def test_the_order_of_one_style_of_date_does_not_settle_another():
    text = "us,de,label\n1/13/2024,02.03.2024,yes\n1/14/2024,04.03.2024,no\n"
    with pytest.raises(cs.InputError, match=r"cannot be told apart.*02\.03\.2024"):
        read(text)


@pytest.mark.parametrize("cell", ["{} 234 567", "{} March 2024 10:00"])
def test_spaces_within_a_number_or_a_date_raise_no_doubt(cell):
    rows = [[cell.format(k), "yes" if k % 3 else "no"] for k in range(1, 13)]
    X = read(saved(";", rows=[["size", "label"], *rows])).X
    assert np.diff(X[:, 0]) == pytest.approx([1e6 if "567" in cell else 1] * 11)
