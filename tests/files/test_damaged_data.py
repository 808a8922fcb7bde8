"""A damaged data file is read or refused. It never ends the process or fills its memory."""

import gzip
import io
import struct
import sys
import warnings
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
from damage import damaged_bytes, damaged_text, pick, within_megabytes
from scipy import sparse
from scipy.io import savemat

import convexsvm as cs

TRIALS = 80
X = np.array([[0.0, 1.5], [1, 0], [2, 3.25], [0, 4]])
Y = np.array([0, 1, 0, 1])
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": list("ppqq"), "y": Y})
LIBSVM = "0 2:1.5\n1 1:1\n0 1:2 2:3.25\n1 2:4\n"
ARFF = "@relation r\n@attribute a real\n@attribute b real\n@attribute y {0,1}\n@data\n"


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def workbook():
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    return written(FRAME.to_excel, index=False, engine="openpyxl")


def parquet(**options):
    pytest.importorskip("pyarrow")
    return written(FRAME.to_parquet, **options)


FILES = {
    "csv": lambda: FRAME.to_csv(index=False).encode(),
    "libsvm": LIBSVM.encode,
    "arff": (ARFF + "0,1.5,0\n{0 1, 2 1}\n2,3.25,0\n{1 4, 2 1}\n").encode,
    "gzip": lambda: gzip.compress(LIBSVM.encode(), mtime=0),
    "npy": lambda: written(np.save, np.column_stack([X, Y])),
    "npz": lambda: written(np.savez, X=X, y=Y),
    "mat": lambda: written(savemat, {"X": X, "y": Y}),
    "sparse mat": lambda: written(savemat, {"X": sparse.csc_array(X), "y": Y}),
    "mat with objects": lambda: written(
        savemat, {"X": X, "y": np.array(list("abab"), object), "about": {"name": "x"}}
    ),
    "compressed mat": lambda: written(savemat, {"X": X, "y": Y}, do_compression=True),
    "parquet": lambda: parquet(compression=None),
    "xlsx": workbook,
}


def rezipped(content, name, change):
    """A valid zip archive in which one member is changed."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(member, change(data) if member == name else data)
    return file.getvalue()


def damaged(content, rng):
    if content.startswith(b"PK") and rng.integers(4):
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
        name = pick(rng, [name for name in names if "sheet" in name or "npy" in name])
        return rezipped(content, name, lambda member: damaged(member, rng))
    if content.startswith(b"\x93NUMPY") and rng.integers(2):
        header = damaged_text(content[10:128].decode(), rng).encode()
        return content[:8] + len(header).to_bytes(2, "little") + header + content[128:]
    if content.isascii() and rng.integers(4):
        return damaged_text(content.decode(), rng).encode()
    return damaged_bytes(content, rng)


def read(content, **options):
    return cs.read_data(io.BytesIO(content), **options)


def starts_a_process(name):
    return name == "xlsx" or "mat" in name


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * starts_a_process(name)) for name in FILES],
)
def test_a_damaged_file_is_read_or_refused(name):
    content, rng = FILES[name](), np.random.default_rng(0)
    assert read(content).y.tolist() in ([0, 1, 0, 1], list("abab"))
    refused = 0
    with within_megabytes(100), warnings.catch_warnings(action="ignore"):
        for _ in range(15 if starts_a_process(name) else TRIALS):
            try:
                data = read(damaged(content, rng))
            except cs.InputError:
                refused += 1
            else:
                assert data.X.shape == (len(data.y), data.layout.n_features)
    assert refused > 0


@pytest.mark.parametrize("name", ["compressed mat", "parquet", "npz"])
def test_a_checksum_catches_every_changed_number(name):
    """Random bytes are stored as they are, even in a compressed file."""
    column = np.random.default_rng(0).uniform(1, 2, size=4)
    if name == "parquet":
        pytest.importorskip("pyarrow")
        frame = pd.DataFrame({"x": column, "y": Y})
        content = written(frame.to_parquet, compression=None, write_page_checksum=True)
    elif name == "npz":
        content = written(np.savez, x=column, y=Y)
    else:
        plain = written(savemat, {"x": column})
        packed = zlib.compress(plain[128:], level=0)
        labels = written(savemat, {"y": Y})[128:]
        content = plain[:128] + struct.pack("=II", 15, len(packed)) + packed + labels
    assert read(content).X[:, 0].tolist() == column.tolist()
    start = content.index(column.tobytes())
    for place in range(start, start + column.nbytes, 15 if starts_a_process(name) else 1):
        changed = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        with pytest.raises(cs.InputError, match=r"CRC|data check"):
            read(changed)


def with_counts(name, old, new):
    """The file with one run of 32-bit numbers replaced."""
    content, before = FILES[name](), np.array(old, np.int32).tobytes()
    assert before in content
    return content.replace(before, np.array(new, np.int32).tobytes(), 1)


def with_shape(content):
    return content.replace(b"(4, 3), }" + b" " * 9, b"(2000000000, 3), }")


def with_far_cell():
    if sys.platform != "linux":
        pytest.skip("Only Linux limits the memory of the process that reads a workbook.")
    sheet = "xl/worksheets/sheet1.xml"
    return rezipped(workbook(), sheet, lambda xml: xml.replace(b'r="D5"', b'r="CU1000000"'))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: with_shape(FILES["npy"]()), "claims 48,000,000,000"),
        (lambda: with_counts("mat", [9, 64], [0, 64]), "damaged"),  # The type of X.
        (lambda: with_counts("mat", [9, 64], [9, 2**31 - 1]), "MAT file"),
        (lambda: with_counts("mat", [6, 8, 6], [6, 8, 0x806]), "MAT file"),  # Complex.
        (lambda: with_counts("sparse mat", [0, 2, 5], [0, 10**9, 0]), "starts are out of order"),
        (lambda: with_counts("sparse mat", [1, 2, 0, 2, 3], [1, 2, 0, 2, 4]), "out of range"),
        (lambda: with_counts("sparse mat", [8, 4, 2], [8, 2 * 10**8, 2]), "expands"),
        (
            lambda: with_counts("mat with objects", [1, 0, 5, 8, 1, 4], [1, 0, 5, 8, 1, 10**9]),
            "expands",
        ),
        (with_far_cell, "stray cells"),
    ],
)
def test_a_false_count_is_refused_and_does_no_harm(make, cause):
    content = make()
    with within_megabytes(100), pytest.raises(cs.InputError, match=cause):
        read(content)


def test_a_long_text_that_many_rows_share_is_held_once():
    arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    codes = np.arange(2000, dtype=np.int32) % 2
    texts = arrow.DictionaryArray.from_arrays(codes, ["a" * 100_000, "b" * 100_000])
    file = io.BytesIO()
    files.write_table(arrow.table({"text": texts, "y": codes}), file)
    with within_megabytes(50):
        data = read(file.getvalue())
    assert data.X.shape == (2000, 2)
