"""Draw the manual's pictures: python examples/pictures/draw.py docs/images"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_iris, make_circles, make_moons

import convexsvm as cs
from convexsvm.teaching.explorer import Board
from convexsvm.teaching.explorer_window import Window

y = np.repeat([-1, 1], 20)
noise = np.random.default_rng(5).normal(size=(40, 2)) * [1, 0.7]
overlapping = cs.SoftSVM(noise + np.outer(y, [1.1, 0.5]), y, C=1)
apart = noise + np.outer(y, [2.2, 1])


def boundary():
    figure = Figure((10, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    X, labels = make_moons(80, noise=0.25, random_state=0)
    cs.plot.boundary(cs.solve(overlapping), ax=left)
    cs.plot.boundary(cs.solve(cs.SoftSVM(X, 2 * labels - 1, C=10, kernel=cs.RBF(1))), ax=right)
    for ax, kernel in [(left, "Linear"), (right, "RBF")]:
        ax.title.set_text(f"{kernel} kernel: {ax.get_title()}")
    return figure


def lecture():
    figure = Figure((11, 15), layout="constrained")
    axes = [figure.add_subplot(3, 2, place) for place in range(1, 5)]
    few = cs.HardSVM([[0, 0], [1, 1], [-1, 2], [3, 3], [4, 5], [5, 2]], [-1, -1, -1, 1, 1, 1])
    unseen = noise + np.outer(y, [1.6, 1.2]) + 2
    cs.plot.boundary(cs.rational(few), labels="textbook", ax=axes[0])
    cs.plot.boundary(cs.solve(few), rival=([0.1, 1], -2.3), test=(unseen, y), ax=axes[1])
    line = cs.SoftSVM([0, 1, 2, 3, 5], [-1, 1, -1, 1, 1], C=1)
    cs.plot.path(cs.path(line, exact=True), show="alpha", against="C", scale="linear", ax=axes[2])
    X, species = load_iris(return_X_y=True)
    cs.plot.boundary(cs.SoftmaxClassifier().fit(X[:, :2], species), ax=axes[3])
    X, labels = make_circles(60, noise=0.08, factor=0.4, random_state=0)
    rings = cs.solve(cs.HardSVM(X, labels, kernel=cs.Polynomial(2)))
    cs.plot.lifted(rings, ax=figure.add_subplot(3, 2, 5, projection="3d"))
    logistic = cs.solve(cs.SoftSVM(overlapping.X[:, 0], y, C=1, loss="logistic"))
    cs.plot.probability(logistic, ax=figure.add_subplot(3, 2, 6))
    return figure


def gallery():
    figure = Figure((11, 16), layout="constrained")
    axes = iter(figure.subplots(4, 2).flat)
    X, labels = load_breast_cancer(return_X_y=True)
    names = np.array(["malignant", "benign"])[labels]
    cancer = cs.solve(cs.SoftSVM((X - X.mean(axis=0)) / X.std(axis=0), names, lam=0.1))
    table = cs.compare(overlapping)
    cs.plot.boundary(cancer, ax=next(axes))
    cs.plot.hulls(cs.HardSVM(apart, y), ax=next(axes))
    cs.plot.losses(ax=next(axes))
    cs.plot.margins(cancer, ax=next(axes))
    cs.plot.path(cs.path(overlapping, exact=True), ax=next(axes))
    cs.plot.convergence(table.cross_check, ax=next(axes))
    cs.plot.temperature(apart, y, ax=next(axes))
    cs.plot.comparison(table, ax=next(axes))
    return figure


def trace():
    figure = Figure((10, 9), layout="constrained")
    axes = figure.subplots(2, 2).flat
    run = partial(cs.trace, overlapping, convention="textbook", max_iter=200)
    cs.plot.trace(run("smo"), ax=axes[0])
    cs.plot.trace(run("active_set"), show="boundary", ax=axes[1])
    cs.plot.trace(run("barrier", mu=2), show="multipliers", ax=axes[2])
    cs.plot.trace(
        [run("subgradient"), run("projected_gradient"), run("admm")], show="gap", ax=axes[3]
    )
    return figure


def explorer():
    board = Board(overlapping.X, y)
    board.change(kernel="RBF")
    return Window(board)


def save(figure, file, dpi):
    Figure.savefig(figure, file, dpi=dpi)  # The explorer's own method would leave its controls out.
    with Image.open(file) as image:  # A palette makes the file smaller.
        small = image.convert("RGB").quantize(256)
    small.save(file, optimize=True)


PICTURES = {
    "boundary": (boundary, 100),
    "lecture": (lecture, 80),
    "gallery": (gallery, 80),
    "trace": (trace, 80),
    "explorer": (explorer, 80),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, (draw, dpi) in PICTURES.items():
        save(draw(), folder / f"{name}.png", dpi)


if __name__ == "__main__":
    main()
