"""The explorer, driven by synthetic mouse events on Agg."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import SET_A, blobs, moons
from matplotlib import pyplot
from matplotlib.backend_bases import FigureManagerBase, KeyEvent, MouseButton, MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import sparse
from scipy.spatial.distance import pdist

import convexsvm as cs
from convexsvm.teaching import explorer
from convexsvm.teaching.explorer_window import open_window

pytestmark = pytest.mark.slow

FOUR = [[1, 1], [0, 0], [3, 3], [4, 5]], [-1, -1, 1, 1]
LEFT, RIGHT = MouseButton.LEFT, MouseButton.RIGHT


class Manager(FigureManagerBase):
    def show(self):
        """There is no screen to show it on."""


class FigureCanvas(FigureCanvasAgg):
    """With this class, the module is a backend that `explore` takes for a desktop's."""

    manager_class = Manager
    waiting = True

    def draw_idle(self):
        """As in a real window, drawing waits."""
        self.waiting = True


@pytest.fixture(autouse=True)
def desktop():
    pyplot.switch_backend(f"module://{__name__}")
    yield
    pyplot.close("all")
    pyplot.switch_backend("agg")


class User:
    def __init__(self, *data, board=None):
        """With a board, it is a second window on those points, as a browser's pages are."""
        if board is None:
            cs.explore(*data)
        else:
            open_window(board)
        self.window = pyplot.gcf()
        self.board, self.canvas = self.window.board, self.window.canvas
        self.window.set_dpi(50)

    def look(self):
        if self.canvas.waiting:
            self.canvas.draw()
            self.canvas.waiting = False

    def send(self, name, pixel, button=LEFT, **more):
        event = MouseEvent(f"{name}_event", self.canvas, *pixel, button, **more)
        event.x, event.y = pixel  # Whole pixels would blur the known answers.
        self.canvas.callbacks.process(event.name, event)

    def drag_to(self, pixel):
        self.send("motion_notify", pixel, buttons=[LEFT])

    def at(self, point):
        return self.window.ax.transData.transform(point)

    def click(self, pixel, button=LEFT, **more):
        self.send("button_press", pixel, button, **more)
        self.send("button_release", pixel, button)

    def choose(self, control, name):
        (label,) = [x for x in self.window.controls[control].labels if x.get_text() == name]
        self.click(label.get_window_extent().get_points().mean(axis=0))

    def on_slider(self, name, value):
        self.look()
        return self.window.controls[name].ax.transData.transform([np.log10(value), 0.5])

    def push(self, name):
        self.click(self.window.controls[name].ax.bbox.get_points().mean(axis=0))

    @property
    def solution(self):
        return self.board.outcome().solution

    @property
    def model(self):
        return [*self.solution.w, self.solution.b]

    @property
    def text(self):
        self.look()
        return " ".join(" ".join(text.get_text() for text in self.window.texts).split())

    def drawn(self, label):
        self.look()
        return [each for each in self.window.ax.get_children() if each.get_label() == label]


@pytest.fixture(autouse=True)
def no_solve_depends_on_the_clock(monkeypatch):
    monkeypatch.setattr(explorer, "_SECONDS_IN_A_DRAG", 500)
    monkeypatch.setattr(explorer, "_SECONDS_AT_REST", 600)


@pytest.fixture
def limits(monkeypatch):
    """The time limit of each solve."""
    asked, solve = [], explorer.solve_quietly

    def recorded(problem, options):
        asked.append(options.time_limit)
        return solve(problem, options)

    monkeypatch.setattr(explorer, "solve_quietly", recorded)
    return asked


@pytest.fixture
def user():
    user = User(*FOUR)
    user.choose("margin", "hard")
    return user


def test_points_are_added_to_either_class_and_removed(user):
    assert user.model == pytest.approx([0.5, 0.5, -2])
    user.click(user.at([2, 2]))
    assert user.model == pytest.approx([1, 1, -5])
    user.click(user.at([2, 2]) + 3, RIGHT)
    assert user.model == pytest.approx([0.5, 0.5, -2])
    user.click(user.at([2, 1]), RIGHT)
    assert user.model == pytest.approx([2, 0, -3])
    assert user.text.startswith(
        "Optimal: ½‖w‖² = 2, at w = (2, 0) and b = −3. 2 of the 5 points are support vectors"
    )
    assert "gap" not in user.text


def test_the_picture_follows_a_drag_and_stops_at_its_release(user):
    limits = user.window.ax.axis()
    user.send("button_press", user.at([1, 1]))
    for place in 1.5, 2:
        user.drag_to(user.at([place, place]))
        (boundary,) = user.drawn("boundary")
        assert boundary.get_segments()[0].sum(axis=1) == pytest.approx(3 + place)
    in_the_drag = np.array(user.canvas.buffer_rgba())
    user.send("button_release", user.at([2, 2]))
    user.drag_to(user.at([0, 3]))
    assert user.model == pytest.approx([1, 1, -5])
    assert user.window.ax.axis() == limits
    user.look()
    assert (in_the_drag == user.canvas.buffer_rgba()).all()


def test_the_legend_is_up_to_date_in_every_frame_of_a_drag(user):
    user.send("button_press", user.at([1, 1]))
    legends = []
    for place in 1, 1.5, 2, 3.5, 2, 3.5:  # At 3.5 the point has passed one of the other class.
        user.drag_to(user.at([place, place + (place > 3) / 2]))
        fresh = User(board=user.board)
        fresh.look()
        user.look()
        ours, theirs = (np.array(each.canvas.buffer_rgba())[160:, 350:] for each in (user, fresh))
        assert (ours == theirs).all()
        legends.append(ours.tobytes())
    assert legends[2] != legends[3]


def test_only_the_latest_position_is_solved_and_in_the_shorter_limit(user, limits):
    user.send("button_press", user.at([1, 1]))
    for place in np.linspace(1, 2, 60):
        user.drag_to(user.at([place, place]))
    assert limits == []
    assert "w = (1, 1) and b = −5" in user.text
    user.send("button_release", user.at([2, 2]))
    user.look()
    assert limits == [500, 600]


def test_a_solve_that_a_drag_cuts_short_is_said_to_be_so_and_repeated(monkeypatch):
    user = User(*moons(60, noise=0.5))
    user.board.change(margin="hard", kernel="Laplacian")
    monkeypatch.setattr(explorer, "_SECONDS_IN_A_DRAG", 1e-9)
    user.send("button_press", user.at(user.board.points[0]))
    assert user.text.startswith("No optimum is proven, so this picture may be wrong. Let")
    user.send("button_release", user.at(user.board.points[0]))
    assert user.text.startswith("Optimal")


def double_click_on_a_desktop(user, pixel, button):
    user.click(pixel, button)
    user.click(pixel, button, dblclick=True)


def double_click_in_a_browser(user, pixel, button):
    user.click(pixel, button)
    user.click(pixel, button)
    if button == LEFT:
        user.send("button_press", pixel, dblclick=True)


def release_off_the_canvas(user, pixel, button):
    user.send("button_press", pixel, button)


@pytest.mark.parametrize(
    "act", [double_click_on_a_desktop, double_click_in_a_browser, release_off_the_canvas]
)
def test_nothing_sticks_to_the_mouse(act):
    user = User(*FOUR)
    for button, point in (LEFT, [0, 3]), (RIGHT, [4, 1]):
        act(user, user.at(point), button)
        user.send("motion_notify", user.at([2, 2]), None)
    assert user.board.points[4:] == pytest.approx(np.array([[0, 3], [4, 1]]))
    act(user, user.on_slider("C", 10), LEFT)
    user.send("motion_notify", user.on_slider("C", 100), None)
    assert (user.board.C, user.board.dragging) == (10, False)


def test_no_key_does_anything(user):
    for key in "qlkLgop":
        event = KeyEvent("key_press_event", user.canvas, key, *user.at([2, 2]))
        user.canvas.callbacks.process(event.name, event)
    assert (user.window.ax.get_xscale(), user.window.ax.get_yscale()) == ("linear", "linear")


def test_removing_points_that_are_not_support_vectors_changes_nothing():
    # Both support vectors are at the bound C = 0.1, so w = 0.1·(1 − (−1)) but for the outer rows,
    # which then have the margin 4.
    user = User([[-20, 0], [-1, 0], [1, 0], [20, 0], [30, 0]], [-1, -1, 1, 1, 1])
    user.click(user.on_slider("C", 0.1))
    for x in 30, 20, -20:
        assert user.solution.w == pytest.approx([0.2, 0])
        user.click(user.at([x, 0]), RIGHT)
    assert (len(user.board.signs), *user.solution.w) == pytest.approx((2, 0.2, 0))
    assert user.text.startswith("Optimal: ½‖w‖² + C·Σ losses = 0.18,")


def test_a_second_window_shows_the_same_points_and_settings(user):
    second = User(board=user.board)
    user.choose("kernel", "RBF")
    user.click(user.at([0, 3]))
    assert second.text == user.text
    assert second.window.controls["kernel"].value_selected == "RBF"


def test_saving_gives_the_plot_alone(user):
    file = io.StringIO()
    user.window.savefig(file, format="svg")
    texts = re.findall("<!-- (.*) -->", file.getvalue())
    assert {"hard margin, linear kernel", "feature 0", "boundary"} <= set(texts)
    assert not {"Clear", "RBF", "hinge"} & set(texts)


@pytest.mark.parametrize("margin", ["soft", "hard"])
def test_in_eps_no_shading_has_the_colour_of_the_points(margin):
    user, file = User(*moons(20)), io.StringIO()
    user.board.change(margin=margin)
    user.window.savefig(file, format="eps")
    fills = re.findall(r"([\d.]+) ([\d.]+) ([\d.]+) setrgbcolor\s+fill", file.getvalue())
    blue, vermilion = ("0", "0.447", "0.698"), ("0.835", "0.369", "0")
    shades = np.array([fill for fill in fills if fill not in (blue, vermilion)], float)
    assert len(np.unique(shades, axis=0)) == 2
    assert shades.min() > 0.6


def test_a_ring_with_the_linear_kernel_is_told_to_try_a_kernel():
    angles = np.arange(8) * np.pi / 4
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    user = User(np.vstack([ring, 3 * ring]), np.repeat([-1, 1], 8))
    assert "w = 0: no boundary does better than none. Try a kernel." in user.text
    assert "inf" not in user.text
    user.board.change(points=user.board.points + 0.2 * blobs(16, 2)[0])
    assert "Try a kernel" in user.text
    user.choose("kernel", "quadratic")
    assert "Try" not in user.text
    assert len(user.drawn("boundary")) == 1


def test_a_point_cannot_be_dragged_out_of_view(user):
    user.send("button_press", user.at([0, 0]))
    user.drag_to((-50, -50))
    inset = (user.at(user.board.points[1]) - user.window.ax.bbox.p0) * 72 / user.window.dpi
    assert inset == pytest.approx([4, 4])  # Typographic points. A marker's radius is 3.2.


def test_clicks_outside_the_picture_or_while_zooming_add_nothing(user):
    user.click((3, 3))
    user.click(user.at([2, 2]), MouseButton.MIDDLE)
    user.canvas.widgetlock("the toolbar")
    user.click(user.at([2, 2]))
    assert len(user.board.signs) == 4


def test_the_controls_change_the_problem():
    user = User([[-1, 0], [1, 0]], [-1, 1])
    user.click(user.on_slider("C", 0.12))
    assert user.solution.w == pytest.approx([0.24, 0])  # It minimises ½w² + 2C(1 − w).
    user.choose("loss", "squared_hinge")
    assert user.solution.w == pytest.approx([0.48 / 1.48, 0])
    user.choose("kernel", "RBF")
    user.choose("margin", "hard")
    user.click(user.on_slider("gamma", 0.25))
    assert user.solution.alpha == pytest.approx(np.array([-1, 1]) / (1 - np.exp(-1)))


def test_a_control_with_no_effect_cannot_be_moved(user):
    before = user.board.C, user.board.gamma, user.board.loss
    user.click(user.on_slider("C", 10))
    user.click(user.on_slider("gamma", 1))
    user.choose("loss", "logistic")
    assert (user.board.C, user.board.gamma, user.board.loss) == before


def test_every_kernel_and_loss_is_solved_and_drawn():
    user = User()
    gamma = user.board.gamma
    for kernel_name, kernel, loss_name, loss in [
        ("linear", cs.Linear(), "hinge", cs.Hinge()),
        ("RBF", cs.RBF(gamma), "squared_hinge", cs.SquaredHinge()),
        ("Laplacian", cs.Laplacian(gamma), "logistic", cs.Logistic()),
        ("quadratic", cs.Polynomial(2, gamma), "exponential", cs.Exponential()),
        ("cubic", cs.Polynomial(3, gamma), "squared", cs.Squared()),
    ]:
        user.choose("kernel", kernel_name)
        user.choose("loss", loss_name)
        assert user.solution.status == "optimal"
        assert (user.solution.problem.kernel, user.solution.problem.loss) == (kernel, loss)
        assert len(user.drawn("boundary")) == 1


def test_inseparable_points_are_explained_until_a_kernel_separates_them(user):
    user.click(user.at([1.5, 1]), RIGHT)  # Inside the other class's hull, by more than rounding.
    user.click(user.at([3.5, 2]))
    assert "Not separable" in user.text
    assert not user.drawn("boundary")
    board, witness = user.board, user.board.outcome().witness
    assert np.count_nonzero(witness) <= 4
    (star,) = user.drawn("the witness's point")
    assert star.get_xydata()[0] == pytest.approx(witness * (board.signs > 0) @ board.points)
    user.choose("kernel", "Laplacian")
    assert user.text.startswith("Optimal")


def test_no_points_and_one_class_are_explained_and_restore_undoes_them(user):
    user.push("Clear")
    assert "no points" in user.text
    user.click(user.at([2, 2]))
    assert "only one class" in user.text
    user.push("Restore")
    assert user.model == pytest.approx([0.5, 0.5, -2])


def test_what_is_not_proven_or_cannot_be_drawn_is_said():
    user = User(*moons(200, noise=0.5))
    user.board.change(kernel="RBF", gamma=1e7)
    assert "too fine to draw" in user.text
    board = User(np.arange(12), np.arange(12) % 2).board
    board.change(margin="hard", kernel="RBF", gamma=1e-3)
    assert "may be wrong. The margin is too narrow" in board.outcome().message


def test_one_feature_gives_its_own_model_and_says_so():
    user = User(*SET_A, ["$\\nonsense$"])
    assert user.model == pytest.approx([1, 0, -2])
    assert "one feature" in user.text
    assert user.window.ax.get_xlabel() == "$\\nonsense$"  # Typesetting that would have raised.


def test_many_features_and_rows_are_cut_down_and_the_window_says_so():
    X, y = blobs(1000, 3)[0], np.arange(1000) < 2
    user = User(X, y)
    assert "not on the 3 features" in user.text
    assert "300 of the 1,000 rows" in user.text
    assert (user.board.signs > 0).sum() == 2


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_the_components_are_those_of_the_standardised_features(convert):
    flat, y = blobs(20, 2)
    X = np.column_stack([flat, flat * [1e6, -3], np.full(20, 0.1)])
    start = User(convert(X), y).board
    assert pdist(start.points) == pytest.approx(np.sqrt(2) * pdist(flat / flat.std(axis=0)))
    assert "100%" in start.notes[0]


@pytest.mark.parametrize("X", [[[1, 2]], [[1, 2, 3]], [5], np.zeros((3, 4))])
def test_data_of_one_class_and_no_spread_open(X):
    user = User(X, ["_a"] * len(X))
    assert "only one class" in user.text
    assert np.isfinite(user.at(user.board.points)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no display"),
        ((FOUR[0],), "both X and y"),
        (([0, 1, 2], [0, 1, 2]), "y has 3"),
        ((*FOUR, ["a"]), "2 names"),
    ],
)
def test_what_cannot_open_says_why(arguments, message):
    pyplot.close("all")
    pyplot.switch_backend("agg")
    with pytest.raises(cs.InputError, match=message):
        cs.explore(*arguments)
    assert not pyplot.get_fignums()
