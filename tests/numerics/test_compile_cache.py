"""Compiled loops are cached where that is possible, and the cache cannot go stale."""

import ast
import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core import event

import convexsvm
from convexsvm.numerics import jit

PACKAGE = Path(convexsvm.__file__).parent
DECORATORS = {"inlined", "for_both", "compiled", "fused", "vectorised", "instruction"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def comes_from_the_cache(module=__name__):
    def halve(x):
        return x / 2

    halve.__module__ = module
    function = jit.compiled(halve)
    assert function(3) == 1.5
    return bool(function.stats.cache_hits)


def test_a_change_to_a_shared_file_renews_the_cache(monkeypatch):
    assert not comes_from_the_cache()
    assert comes_from_the_cache()
    monkeypatch.setattr(jit, "_SHARED_CHECKSUM", jit._SHARED_CHECKSUM + 1)
    assert not comes_from_the_cache()


@pytest.mark.slow
def test_the_run_that_compiles_gives_the_same_bits_as_the_next(tmp_path):
    script = """
import convexsvm as cs
from sklearn.datasets import make_blobs

for seed in range(24):
    X, y = make_blobs(900, 4, centers=4, cluster_std=3, random_state=seed)
    print(cs.ConvexSVC().fit(X, y).dual_coef_.tobytes().hex())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=environment).split()
        for _ in range(2)
    )
    assert [seed for seed in range(24) if first[seed] != second[seed]] == []


def test_loops_compile_where_nothing_is_writable(monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)  # How numba tries a folder.
    assert not comes_from_the_cache()
    assert not comes_from_the_cache()


@pytest.mark.parametrize(
    ("terminal", "module", "cached", "lines"),
    [
        (True, jit.__name__, False, 1),
        (True, jit.__name__, True, 0),
        (True, __name__, False, 0),
        (False, jit.__name__, False, 0),
    ],
)
def test_a_terminal_is_told_once_of_our_compiling(
    terminal, module, cached, lines, capsys, monkeypatch
):
    if cached:
        comes_from_the_cache(module)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    (notice,) = (each for each in event._registered["numba:compile"] if type(each) is jit._Notice)
    monkeypatch.setattr(notice, "given", False)
    assert comes_from_the_cache(module) == cached
    if not cached:
        monkeypatch.setattr(jit, "_SHARED_CHECKSUM", 0)
        assert not comes_from_the_cache(module)
    assert capsys.readouterr().err.count("compiling") == lines


def calls_into_other_files(path):
    """The package's files into which this one's compiled functions call."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    origins = {
        name.asname or name.name: (node.module.removeprefix("convexsvm."), name.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("convexsvm")
        for name in node.names
    }
    for function in ast.walk(tree):
        if DECORATORS & set(map(ast.unparse, getattr(function, "decorator_list", []))):
            for call in ast.walk(function):
                if isinstance(call, ast.Call):
                    first, *rest = ast.unparse(call.func).split(".")
                    if first in origins:
                        module = ".".join(origins[first]) if rest else origins[first][0]
                        yield module.replace(".", "/") + ".py"


def test_compiled_code_calls_into_no_other_file_but_the_shared_ones():
    called = {name for path in PACKAGE.rglob("*.py") for name in calls_into_other_files(path)}
    assert called == set(jit.SHARED_FILES)
