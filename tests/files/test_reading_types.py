"""The types that a file declares, those found in text, and the advice that a doubtful file gets."""

import datetime
import io
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from test_reading_formats import npz, workbook, written
from test_reading_tables import notes, read

import convexsvm as cs

MARCH_1 = 54 * 365 + 13 + 31 + 29  # Days from 1970 to 2024, with 13 leap days, and two months.


def arff(attributes, *rows):
    return "\n".join(["@relation r", *(f"@attribute {a}" for a in attributes), "@data", *rows])


def column(*cells, delimiter="|"):
    return f"x{delimiter}y\n" + "".join(f"{c}{delimiter}{n % 2}\n" for n, c in enumerate(cells))


GENES = [["AA", "NA", "1.1"], ["Aa", "EU", "1.1"], ["aa", "NA", "1.10"], ["aa", "EU", "1.10"]]
GENE_NAMES = ["gene", "region", "grade"]
GENE_FRAME = pd.DataFrame(GENES, columns=GENE_NAMES)
GENE_ARFF = arff(["gene {AA,Aa,aa}", "region {NA,EU}", "grade {1.1,1.10}"], *map(",".join, GENES))


@pytest.mark.parametrize(
    "content",
    [
        GENE_ARFF,
        written(GENE_FRAME.to_parquet),
        npz(**dict(zip(GENE_NAMES, np.array(GENES).T, strict=True))),
        GENE_FRAME,
    ],
    ids=["arff", "parquet", "npz", "frame"],
)
def test_declared_text_is_kept_as_it_is(content):
    data = cs.read_data(content) if content is GENE_FRAME else read(content)
    assert data.feature_names == ("gene=AA", "gene=Aa", "gene=aa", "region=EU", "region=NA")
    for each in data, read(GENE_FRAME.to_csv(index=False), like=data):
        assert each.X.tolist() == [
            [1, 0, 0, 0, 1],
            [0, 1, 0, 1, 0],
            [0, 0, 1, 0, 1],
            [0, 0, 1, 1, 0],
        ]
        assert each.y.tolist() == ["1.1", "1.1", "1.10", "1.10"]


def test_a_sheets_text_stays_text_but_its_spellings_are_merged_as_typed_words_are():
    content = workbook(s=[GENE_NAMES, *GENES])
    data = read(content)
    assert data.feature_names == ("gene=aa", "region=EU", "region=NA")
    assert data.y.tolist() == read(content, like=data).y.tolist() == ["1.1", "1.1", "1.10", "1.10"]
    assert read(content, merge=False).X.shape == (4, 5)


def test_declared_text_can_be_merged_or_marked_missing():
    assert "na_values='NA'" in notes(cs.read_data(GENE_FRAME))
    data = cs.read_data(GENE_FRAME, merge=True, na_values="NA", missing="drop")
    assert (data.X.shape, data.lines.tolist()) == ((2, 2), [2, 4])
    assert len(cs.read_data(GENE_FRAME, na_values=["usual", "inf"]).y) == 4


def test_each_type_of_a_frame_and_of_its_parquet_file():
    frame = pd.DataFrame(
        {
            "ward": pd.Categorical([7, 30, 7]),
            "code": ["01", "1", "01"],
            "count": pd.array([1, None, 3], "Int64"),
            "price": [Decimal("0.5"), Decimal("1.5"), Decimal(2)],
            "day": [datetime.date(2024, 3, day) for day in (1, 2, 4)],
            "when": pd.to_datetime(["2024-03-01 14:00+02:00"] * 2 + [None]),
            "wait": pd.to_timedelta(["6h", "12h", "48h"]),
            "y": [True, False, True],
        }
    )
    for data in (
        cs.read_data(frame, missing="mean"),
        read(written(frame.to_parquet), missing="mean"),
    ):
        assert data.feature_names[:4] == ("ward=30", "ward=7", "code=01", "code=1")
        assert data.X[1, 4:].tolist() == [2, 1.5, MARCH_1 + 1, MARCH_1 + 0.5, 0.5]
        assert (data.X[2, 7], data.layout.classes) == (MARCH_1 + 0.5, ("False", "True"))


def test_a_sparse_arff_file_stays_sparse_and_a_binary_attribute_is_one_feature():
    attributes = ["rain {0,1}", "sun {0,1}", "snow {0,1}", "mood {sad,glad}"]
    data = read(arff(attributes, "{0 1}", "{1 1,3 glad}"))
    test = read(arff(attributes, "{0 1,2 1}"), like=data)
    assert (data.X.toarray().tolist(), data.y.tolist()) == ([[1, 0, 0], [0, 1, 0]], ["sad", "glad"])
    assert (test.X.toarray().tolist(), data.notes, test.notes) == ([[1, 0, 1]], (), ())
    # w = (−1, 1, 0), and λ = 1/(2nC).
    assert cs.solve(cs.SoftSVM(*data, C=10)).objective == pytest.approx(0.05)


def test_sparse_rows_with_gaps_a_label_first_and_other_omitted_values():
    attributes = ["y {a,b}", "u real", "v real", "w {1,0}", "t {p,q}", "z real"]
    data = read(arff(attributes, "{1 2,2 ?,5 7}", "{0 b,2 4,3 0,4 q}"), label="y", missing="mean")
    assert data.X.toarray().tolist() == [[2, 4, 1, 1, 0, 7], [0, 4, 0, 0, 1, 0]]


def test_in_an_attribute_of_one_value_a_question_mark_means_absent():
    rows = "t,?,low", "t,?,low", "t,t,high", "?,t,high"
    data = read(arff(["tea {t}", "wine {t}", "bill {low,high}"], *rows))
    assert data.X.tolist() == [[1, 0], [1, 0], [1, 1], [0, 1]]


def test_an_arff_date_has_the_format_that_it_declares():
    attributes = ['a date "dd/MM/yyyy HH:mm"', "b date", "y {p,q}"]
    rows = '"01/03/2024 06:00",2024-03-02T12:00:00,p', "?,2024-03-01T00:00:00,q"
    assert read(arff(attributes, *rows), missing="drop").X.tolist() == [
        [MARCH_1 + 0.25, MARCH_1 + 1.5]
    ]
    with pytest.raises(cs.InputError, match="Line 6 has '2024-03-01'"):
        read(arff(attributes, "2024-03-01,2024-03-01,p"))


def test_a_hidden_sheet_is_read_only_when_named():
    small = [["d", "y"], [datetime.date(2024, 3, 1), 0], [datetime.datetime(2024, 3, 2, 12), 1]]
    book = openpyxl.load_workbook(io.BytesIO(workbook(shown=small, old=[[7, 0], [8, 1]] * 9)))
    book["old"].sheet_state = "hidden"
    content = written(book.save)
    assert read(content).X.tolist() == [[MARCH_1], [MARCH_1 + 1.5]]
    assert len(read(content, sheet="old").y) == 18


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,500.00", "-$2.50", "($3)", "$(4.00)", "0"], [1500, -2.5, -3, -4, 0]),
        (["1.400,00 €", "870,50 €", "-3 €"], [1400, 870.5, -3]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["R$ 2,5", "R$ 1.000,00"], [2.5, 1000]),
        (["1.5%", "0.7%", "-100%"], [0.015, 0.007, -1]),
        (["2,5 %", "4,0\u00a0%"], [0.025, 0.04]),
        (["4", "(1)", "(1,200.5)", "2-"], [4, -1, -1200.5, -2]),
        (["3 kg", "4.5 kg", "7kg"], [3, 4.5, 7]),
        (["2024-03-01", "2024/3/2", "2024-03-01T18:00:00+06:00"], [0, 1, 0.5]),
        (["1 Mar 2024", "March 2nd, 2024", "03-Mar-24", "Mon, 4 Mar 2024 06:00"], [0, 1, 2, 3.25]),
        (["01/03/2024", "13/03/2024"], [0, 12]),
        (["3/1/24 6:00 PM", "3/13/24 12:00 AM"], [0.75, 12]),
        (["01.03.2024", "31.03.2024"], [0, 30]),
        (["2024-03-01 06:00Z", "2024-03-01T18:00:00+06:00", "2024-03-02"], [0.25, 0.5, 1]),
        (["2024-01", "2024-02", "2024-03"], [-60, -29, 0]),
        (["06:00", "18:00:00"], [0.25, 0.75]),
        (["2024-03-01T06:00:00-06:00", "2024-03-02T06:00:00+06:00"], [0.5, 1]),
        (["$ 5.00", "$ -", "$ (2.00)"], [5, 0, -2]),
        (["USD 5", "USD2.50"], [5, 2.5]),
        (["kr 5", "kr 7,50"], [5, 7.5]),
    ],
    ids=lambda value: str(value[0]),
)
def test_amounts_and_dates_are_numbers(cells, values):
    data = read(column(*cells))
    is_date = "days since 1970-01-01" in notes(data) and len(cells[0]) > 5
    for each in data, read(column(*cells).partition("\n")[2], like=data):
        assert (each.X.ravel() - MARCH_1 * is_date).tolist() == values
    assert "column 'x'" in notes(data)


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["3G", "4G"],
        ["1A", "2A", "3A"],
        ["1A", "1B", "2a", "12C"],
        ["2001-02", "2002-03", "2003-04"],
        ["1999/00", "2011/12", "2012/13"],
        ["A1", "A2", "A3"],
        ["1-5", "6-9", "10-19"],
        ["May", "June"],
        ["1-Mar", "2-Mar", "3-Mar"],
        ["TOP1", "TOP2", "TOP10"],
        ["1234-01", "5678-02", "9012-11"],
        ["1001-1-2", "3002-4-5", "7003-6-7"],
    ],
    ids=str,
)
def test_names_that_have_digits_or_months_stay_categories(cells):
    assert read(column(*cells)).X.shape[1] == len(cells)


def test_a_regression_on_dates_and_one_on_amounts():
    text = "day,visitors\n" + "".join(f"2024-03-0{n + 1},{10 + 2 * n}\n" for n in range(5))
    model = cs.ConvexSVR(kernel="linear", C=100).fit(*read(text, task="regression"))
    assert model.coef_.item() == pytest.approx(1.95)  # The ends, 4 days apart, each give up ε.
    data = read('area,rate,price\n50,1.5%,"$1,500.00"\n60,2.5%,"$1,800.00"\n', task="regression")
    assert (data.X.tolist(), data.y.tolist()) == ([[50, 0.015], [60, 0.025]], [1500, 1800])
    data = read("rate;price\n2,5 %;1.400,00 €\n4,0 %;870,50 €\n", task="regression")
    assert (data.X.tolist(), data.y.tolist()) == ([[0.025], [0.04]], [1400, 870.5])


@pytest.mark.parametrize("delimiter", ",\t ")
def test_rows_that_begin_with_a_time_are_not_libsvm_rows(delimiter):
    assert read(column("06:00", "18:00", delimiter=delimiter)).X.tolist() == [[0.25], [0.75]]
    data = read(
        column("2024-03-01 06:00", "2024-03-01 18:00", delimiter=delimiter.strip(" ") or ";")
    )
    assert data.X.tolist() == [[MARCH_1 + 0.25], [MARCH_1 + 0.75]]


@pytest.mark.parametrize("cells", [("1.234 €", "900 €"), ("$1,234", "$900")])
def test_money_that_could_have_three_decimals_is_questioned(cells):
    text = column(*cells, delimiter="\t")
    with pytest.raises(cs.InputError, match="No other cell settles it") as caught:
        read(text)
    assert read(text, **caught.value.remedy).X.tolist() == [[1234], [900]]


def test_a_test_file_in_doubt_has_the_decimal_mark_of_training():
    assert read("x;y\n1.234;0\n", like=read("x;y\n1.5;0\n2;1\n")).X.item() == 1.234
    training = read('x,y\n"1.500,5",0\n1.234,1\n')
    assert training.X[1, 0] == read("x,y\n1.234,0\n", like=training).X.item() == 1234


def test_dates_that_could_be_versions_are_read_as_the_user_says():
    text = column("1.3.24", "2.3.24")
    assert read(text, dates="dmy").X.tolist() == [[MARCH_1], [MARCH_1 + 1]]
    assert read(text, categorical="x").X.shape == (2, 2)
    assert read(column("24-Mar-01", "24-Mar-02"), dates="ymd").X[0, 0] == MARCH_1


def test_the_order_of_day_and_month_is_never_guessed_and_then_is_remembered():
    text = column("01/03/2024", "02/03/2024")
    with pytest.raises(cs.InputError, match="2024-03-01 with dates='dmy', or 2024-01-03 with"):
        read(text)
    with pytest.raises(cs.InputError, match="dates='ymd'"):
        read(column("24-03-01", "24-03-02"))
    for training in read(text, dates="dmy"), read(column("13/03/2024", "1/1/2024")):
        assert read(text, like=training).X.ravel().tolist() == [MARCH_1, MARCH_1 + 1]
        other_order = column("03/01/2024", "03/13/2024")
        with pytest.raises(cs.InputError, match=r"Line 3 .* see the dates argument"):
            read(other_order, like=training)
        assert read(other_order, like=training, dates="mdy").X[1, 0] == MARCH_1 + 12
    assert read("a,b,y\n01/03/2024,13/03/2024,p\n01/03/2024,1/1/2024,q\n").X[0, 0] == MARCH_1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$1", "$2", "€3"], "Line 4 has '€3'"),
        (["1%", "2%", "3"], "Line 4 has '3'"),
        (["2024-03-01", "2024-03-02", "2024-02-30"], "Line 4 has '2024-02-30'"),
        (["13/03/2024", "14/03/2024", "03/15/2024"], "one convention"),
        (["1.5", "2.5", "<5"], "Line 4 has '<5'"),
        (["kg", "1.5", "2.5", "3.5"], "a row of units"),
        (["13/03/85", "14/03/65"], "Line 3 .* in 1965 or in 2065"),
        (["2024-03-01T06:00+02:00", "2024-03-01T07:00"], "Line 3 .* no time zone"),
        (["2024-03-01T06:00", "2024-03-01T07:00Z"], "Line 2 .* no time zone"),
        (["2024-03-01", "2024-03-02", "20240303"], "Line 4 has '20240303'"),
        (["10.15.17", "10.14.16", "11.13.20"], "dates or version numbers"),
        (["2021.1.2", "2021.2.3", "2022.3.1"], "dates or version numbers"),
        ([f"2024-03-01 06:{n} EST" for n in range(10, 22)], "a form that is not understood"),
        ([f"{110 + n}/{70 + n}" for n in range(12)], "a form that is not understood"),
        (["1.5", "2.5", "none"], "Line 4 has 'none'"),
        ([f"${n}.5M" for n in range(12)], "a form that is not understood"),
    ],
    ids=lambda value: value[-1],
)
def test_a_cell_that_says_something_else_is_not_thrown_away(cells, message):
    with pytest.raises(cs.InputError, match=message) as caught:
        read(column(*cells))
    assert "can be read" not in str(caught.value)


@pytest.mark.parametrize(
    ("trained", "new"),
    [("5%", "5"), ("5", "5%"), ("$5", "€5"), ("2024-03-01", "20240301"), ("2024-03-01", "06:00")],
)
def test_a_test_file_must_keep_to_the_units_of_training(trained, new):
    with pytest.raises(cs.InputError, match="but in training it held"):
        read(column(new), like=read(column(trained, trained)))


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "1e300"])
def test_one_infinite_cell_costs_neither_its_column_nor_its_row(cell):
    text = f"a,b,y\n1,5,p\n{cell},6,q\n3,7,q\n"
    with pytest.raises(cs.InputError) as caught:
        read(text)
    assert read(text, **caught.value.remedy).X.tolist() == [[1, 5], [2, 6], [3, 7]]


def test_dates_in_the_last_column_are_not_advised_away():
    text = "x,y,day\n" + "".join(f"{n % 3},{n % 2},2024-03-{n + 1:02}\n" for n in range(20))
    with pytest.raises(cs.InputError, match="like dates") as caught:
        read(text)
    assert read(text, **caught.value.remedy).X[1].tolist() == [1, MARCH_1 + 1]


def test_no_remedy_is_proposed_that_leaves_one_class():
    with pytest.raises(cs.InputError, match="missing") as caught:
        read("x,y\n1,p\n2,p\n3,\n")
    assert "can be read" not in str(caught.value)


def test_free_text_is_called_free_text():
    text = column(*(f"the price of corn rose by {n} this year" for n in range(10)), delimiter=",")
    with pytest.raises(
        cs.InputError, match="Free text must first be turned into features"
    ) as caught:
        read(text)
    assert not any(word in str(caught.value) for word in ("\n", "identifiers", "ignore"))


def test_a_likely_marker_gets_one_note_for_all_its_columns():
    text = "x,z\n1.5,3\n2.5,5\n-200,4\n3.5,7\n4.5,-200\n-200,6\n6.5,-200\n"
    (note,) = read(text, task="regression").notes
    assert all(s in note for s in ("column 'x'", "column 'z'", "na_values=('usual', '-200')"))
    assert read(column(-10, -10, -7, -2, 3, 8)).notes == read(column(-1, -1, 1, 1)).notes == ()


def test_the_only_feature_is_never_advised_away():
    text = "years,pay\n" + "".join(f"{n},{20000 + 10000 * n}\n" for n in range(1, 11))
    assert read(text, task="regression").notes == ()


def test_unseen_categories_get_one_note():
    data = read("a,b,c\nu,v,w\n", like=read("a,b,c,y\np,p,p,0\nq,q,q,1\n"), header=True)
    assert (len(data.notes), data.X.any()) == (1, False)


def test_a_file_model_predicts_from_a_frame():
    text = "day,ward,x,y\n2024-03-01,07,$0,no\n2024-03-02,A,$1,no\n2024-03-01,A,$3,yes\n"
    data = read(text + "2024-03-02,07,$4,yes\n", categorical="ward")
    model = cs.FileModel(cs.ConvexSVC(kernel="linear", C=100).fit(*data), data.layout)
    frame = pd.DataFrame({"x": [0.5, 3.5], "ward": 7, "day": pd.Timestamp("2024-03-01")})
    assert model.read(frame).X.tolist() == [[MARCH_1, 1, 0, 0.5], [MARCH_1, 1, 0, 3.5]]
    assert model.predict(frame).tolist() == ["no", "yes"]
    assert model.score(pd.read_csv(io.StringIO(text))) == 1
    with pytest.raises(cs.InputError, match="needs a column 'x'"):
        model.predict(frame.drop(columns="x"))


def test_a_model_drops_rows_as_training_did_only_where_it_says_which():
    data = read("x,y\n0,no\n1,no\n,no\n3,yes\n", missing="drop")
    model = cs.FileModel(cs.ConvexSVC(kernel="linear").fit(*data), data.layout)
    frame = pd.DataFrame({"x": [0, None, 4], "y": ["no", "no", None]})
    assert model.read(frame).lines.tolist() == [1, 3]
    with pytest.raises(cs.InputError, match="line 2"):
        model.predict(frame)


def test_a_typed_number_takes_the_spelling_that_training_had():
    training = read(column("1.2340", "07"), categorical="x")
    data = read(workbook(s=[["x"], [1.234], [7]]), like=training)
    assert data.X.tolist() == training.X.tolist()


def test_a_layout_that_guessed_at_declared_types_still_reads_as_it_did():
    """Such a layout has spellings merged, NA missing, and categories for what is now a number."""
    attributes = [
        "gene {AA,Aa}",
        "region {NA,EU}",
        "rain {0,1}",
        "tea {t}",
        "d date 'yyyy'",
        "y {p,q}",
    ]
    text = "gene,region,rain,tea,d,y\nAA,EU,0,t,2001,p\nAa,US,1,t,2002,q\n"
    old = read(text, categorical="rain").layout
    for row in "Aa,NA,1,?,2003,q", "{0 Aa,2 1,3 ?,4 2003,5 q}":
        X = read(arff(attributes, row), like=old, missing="mean").X
        assert sparse.csr_array(X).toarray().tolist() == [[1, 0.5, 0.5, 0, 1, 1, 2003]]
