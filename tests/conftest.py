import sys

import pytest


@pytest.fixture(autouse=True)
def no_figure_outlives_its_test():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def as_if_large(monkeypatch):
    """Send small problems to the engines for large ones, and not through the compiled pipeline."""
    monkeypatch.setattr("convexsvm.pipeline.small.takes", lambda form, options: False)
