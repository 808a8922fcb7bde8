"""The explorer's figure: its controls, its mouse and its picture.

An event only changes the board and asks for a frame. Every backend merges such requests, and the
frame does the solving. So only the latest position of the mouse is ever solved.
"""

from __future__ import annotations

import math
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton, MouseEvent
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox
from matplotlib.widgets import Button, RadioButtons, Slider

from convexsvm.errors import InputError, require
from convexsvm.numerics.arrays import Floats
from convexsvm.plot import _boundary, _geometry, _page, _rows
from convexsvm.teaching.explorer import KERNELS, LOSSES, Board

_WITHOUT_A_WINDOW = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_REACH = 8  # How near a click must be to a point, in typographic points.
_DOUBLE_CLICK = 0.5  # Seconds.
_USAGE = "Left click adds ● and right click adds ▲. Drag a point, or right-click it to remove it."
_TOO_FINE = "The boundary is too fine to draw, so some points seem misclassified. Lower γ."


class Window(Figure):
    """A figure that shows a board, and edits it. Saving it saves the plot alone."""

    def __init__(self, board: Board, **options: Any) -> None:
        options.update(figsize=(10.4, 5.2), dpi=100, layout="none")  # It fits 1366 × 768.
        super().__init__(**options)
        self.board = board
        self.ax = self.add_axes((0.065, 0.165, 0.59, 0.72))
        self._frame()
        self.message = _page.verbatim(self.text(0.065, 0.985, "", va="top"))
        usage = textwrap.fill(" ".join([_USAGE, *board.notes]), 165)
        _page.verbatim(self.text(0.015, 0.008, usage, va="bottom", fontsize="small"))
        self._held: int | None = None
        self._right_click, self._last_frame = np.full(2, np.inf), 0.0
        self._backdrop = None
        self._legends: dict[tuple[object, ...], Any] = {}  # This drag's, as pixels, by their text.
        # These come before the controls' own handlers, so that a lost release is mended first.
        self.canvas.mpl_connect("button_press_event", self._press)
        self.canvas.mpl_connect("motion_notify_event", self._move)
        self.canvas.mpl_connect("button_release_event", self._release)
        self.controls: dict[str, Any] = {}
        self._veils: dict[str, Artist] = {}
        self._add_choices("margin", ["soft", "hard"], 0.67)
        self._add_choices("kernel", list(KERNELS), 0.75)
        self._add_choices("loss", LOSSES, 0.85)
        self._add_slider("C", "C", 0.555)
        self._add_slider("gamma", "γ", 0.505)
        self._add_button("Clear", np.zeros((0, 2)), np.zeros(0), 0.68)
        self._add_button("Restore", *board.start, 0.785)

    def attach(self, manager: Any) -> None:
        """Follow the board, and switch off matplotlib's keys, of which q would close the window."""
        manager.set_window_title("convexsvm explore")
        self.canvas.mpl_disconnect(manager.key_press_handler_id)
        self.board.redraws.append(self.canvas.draw_idle)

    def _frame(self) -> None:
        """Fix the limits, so that the picture does not move under the mouse."""
        points, box = self.board.start[0], self.ax.bbox.size
        limits = np.array([_page.padded(column) for column in points.T])
        # A constant feature has no scale.
        per_pixel = np.where(np.ptp(points, axis=0) > 0, np.ptp(limits, axis=1) / box, 0.0)
        if 0 < per_pixel.max() <= 4 * per_pixel.min() or np.count_nonzero(per_pixel) == 1:
            limits = limits.mean(axis=1)[:, None] + np.outer(per_pixel.max() * box, [-0.5, 0.5])
            self.ax.set_aspect("equal")
        self.ax.set(xlim=limits[0], ylim=limits[1])
        _page.set_titles(self.ax, self.board.axis_names[0], self.board.axis_names[1], "")

    def _add_choices(self, name: str, options: Sequence[str], left: float) -> None:
        width, height = 0.05 + 0.007 * max(map(len, options)), 0.038 * (len(options) + 1)
        ax = self.add_axes((left, 0.845 - height, width, height), frameon=False)
        ax.set_title(name, loc="left", fontsize="medium", fontweight="bold", pad=2)
        buttons = RadioButtons(ax, options, activecolor=_page.INK, useblit=False)
        buttons.on_clicked(lambda choice: self.board.change(**{name: choice}))
        self._add_control(name, buttons, 0, 1)

    def _add_slider(self, name: str, symbol: str, bottom: float) -> None:
        ax = self.add_axes((0.695, bottom, 0.225, 0.04))
        slider = Slider(ax, symbol, *self.board.decades[name], initcolor="none", color=_page.GREY)
        slider.on_changed(lambda decade: self.board.change(**{name: float(f"{10**decade:.2g}")}))
        self._add_control(name, slider, -0.08, 1.42)

    def _add_control(self, name: str, widget: Any, left: float, width: float) -> None:
        """Give it a veil, which greys it out while it has no effect."""
        veil = Rectangle((left, 0), width, 1, color="white", alpha=0.75, zorder=9, clip_on=False)
        veil.set_transform(widget.ax.transAxes)
        self.controls[name], self._veils[name] = widget, widget.ax.add_artist(veil)
        widget.drawon = False

    def _add_button(self, name: str, points: Floats, signs: Floats, left: float) -> None:
        self.controls[name] = Button(self.add_axes((left, 0.42, 0.095, 0.06)), name)
        self.controls[name].on_clicked(lambda event: self.board.change(points=points, signs=signs))

    def _press(self, event: Any) -> None:
        board, pixel = self.board, np.array([event.x, event.y])
        if event.dblclick or self.canvas.widgetlock.locked():  # Pan and zoom take that lock.
            return
        board.dragging, self._backdrop = True, None
        if event.inaxes is not self.ax or event.button not in (MouseButton.LEFT, MouseButton.RIGHT):
            return
        reach, right = _REACH * self.dpi / 72, event.button == MouseButton.RIGHT
        # A browser does not report a double click of the right button, which would undo itself.
        soon = time.monotonic() < self._last_frame + _DOUBLE_CLICK
        if right and soon and math.dist(pixel, self._right_click) <= reach:
            return
        self._right_click = pixel if right else np.full(2, np.inf)
        self._last_frame = time.monotonic()
        distances = np.hypot(*(self.ax.transData.transform(board.points) - pixel).T)
        if distances.min(initial=np.inf) > reach:
            self._held = len(board.signs)
            points = np.vstack([board.points, self._position(event)])
            board.change(points=points, signs=np.append(board.signs, 1.0 if right else -1.0))
        elif right:
            others = np.arange(len(distances)) != distances.argmin()
            board.change(points=board.points[others], signs=board.signs[others])
        else:
            self._held = int(distances.argmin())

    def _move(self, event: Any) -> None:
        pressed = self.board.dragging or self._held is not None or self.canvas.mouse_grabber
        if pressed and not event.buttons:
            # The release was off the canvas, or a browser ended a double click with a press.
            release = MouseEvent("button_release_event", self.canvas, -1, -1, MouseButton.LEFT)
            self.canvas.callbacks.process(release.name, release)
        elif self._held is not None:
            held = np.arange(len(self.board.signs))[:, None] == self._held
            self.board.change(points=np.where(held, self._position(event), self.board.points))

    def _release(self, event: Any) -> None:
        self._held = None
        if self.board.dragging:  # The last solve may have been cut short.
            self.board.change(dragging=False)

    def _position(self, event: Any) -> Floats:
        """Where the mouse is, or the nearest place to it at which a whole marker is in view."""
        box = self.ax.bbox.padded(-_REACH / 2 * self.dpi / 72)
        pixel = np.clip([event.x, event.y], box.p0, box.p1)
        return np.asarray(self.ax.transData.inverted().transform(pixel))

    def draw(self, renderer: Any) -> None:
        """Draw a frame. Text takes longest, so a drag only copies the axes, controls and legend."""
        ax, copying = self.ax, self._held is not None and self._backdrop is not None
        for old in [*ax.collections, *ax.patches, *ax.lines]:
            old.remove()
        if copying:
            renderer.restore_region(self._backdrop)
        else:
            ax.legend_, self._legends = None, {}
            self._show_settings()
            self.message.set_text("")
            super().draw(renderer)
            if hasattr(renderer, "copy_from_bbox"):
                self._backdrop = renderer.copy_from_bbox(self.bbox)
        lines = _draw_board(ax, self.board)
        self.message.set_text("\n".join(textwrap.fill(line, 125) for line in lines))
        names = tuple(ax.get_legend_handles_labels()[1])
        if names in self._legends:
            renderer.restore_region(self._legends[names])
        else:
            corner = Bbox.from_extents(0.67, 0, 1, 0.41)
            look = {"loc": "upper left", "frameon": False, "fontsize": "small", "markerscale": 0.8}
            look |= {"bbox_to_anchor": corner, "bbox_transform": self.transFigure}
            _page.legend(ax, **look).draw(renderer)
            if copying:
                self._legends[names] = renderer.copy_from_bbox(corner.transformed(self.transFigure))
        picture = [*ax.collections, *ax.patches, *ax.lines, *ax.spines.values()]
        for artist in [*sorted(picture, key=Artist.get_zorder), self.message]:
            artist.draw(renderer)
        self._last_frame = time.monotonic()

    def _show_settings(self) -> None:
        """Set the controls from the board, which another window may have changed."""
        in_use = _settings_in_use(self.board)
        for name, veil in self._veils.items():
            widget, value = self.controls[name], getattr(self.board, name)
            widget.active, widget.eventson = name in in_use, False
            veil.set_visible(not widget.active)
            if isinstance(widget, Slider):
                widget.set_val(math.log10(value))
                widget.valtext.set_text(f"{value:g}")
            else:
                widget.set_active([label.get_text() for label in widget.labels].index(value))
            widget.eventson = True

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the plot as it is in view, with the settings as its title. Toolbars call this."""
        figure = Figure((6.8, 5.6), layout="constrained")
        ax = figure.add_subplot(xlim=self.ax.get_xlim(), ylim=self.ax.get_ylim())
        ax.set_aspect(self.ax.get_aspect())
        lines = _draw_board(ax, self.board)
        title = [", ".join(_settings_in_use(self.board).values()), textwrap.fill(lines[0], 75)]
        _page.finish(ax, self.ax.get_xlabel(), self.ax.get_ylabel(), "\n".join(title))
        figure.savefig(*arguments, **options)


def open_window(board: Board, number: int | None = None) -> None:
    """Make a pyplot figure of the board."""
    window: Any = pyplot.figure(number, FigureClass=Window, board=board)
    window.attach(window.canvas.manager)


def show(board: Board) -> None:
    """Open a window on the desktop, and wait until it is closed."""
    try:
        backend = pyplot.get_backend().lower()
        if backend not in _WITHOUT_A_WINDOW and not backend.endswith("inline"):
            open_window(board)
            pyplot.show()
            return
        cause = f"matplotlib's backend is {backend!r}"
    except ImportError as error:
        cause = str(error)
    raise InputError(
        f"The explorer needs a window, but there is no display to open one on ({cause}). Use "
        "browser=True, or run it on a desktop with Tk or Qt installed and MPLBACKEND unset."
    )


def embed(board: Board) -> None:
    """Use ipympl's canvas without pyplot, so that the notebook's other figures stay as they are."""
    backend = pyplot.get_backend()
    pyplot.switch_backend(backend)  # The inline one starts properly only if it is loaded first.
    widgets = require("teach", "ipympl.backend_nbagg", "In a notebook the explorer")
    pyplot.switch_backend(backend)  # Importing ipympl has switched it.
    canvas = widgets.Canvas(Window(board))
    canvas.figure.attach(widgets.FigureManager(canvas, 0))
    canvas.header_visible = canvas.footer_visible = canvas.resizable = False
    require("teach", "IPython.display", "A notebook").display(canvas)


def _settings_in_use(board: Board) -> dict[str, str]:
    """The settings that have an effect, each in words."""
    words = {"margin": f"{board.margin} margin", "kernel": f"{board.kernel} kernel"}
    if board.kernel != "linear":
        words["gamma"] = f"γ = {board.gamma:g}"
    if board.margin == "soft":
        words |= {"loss": f"{board.loss} loss", "C": f"C = {board.C:g}"}
    return words


def _draw_board(ax: Axes, board: Board) -> list[str]:
    """Solve and draw. Returns the lines of the message."""
    message, solution, witness = board.outcome()
    points, rows, lines = board.points, np.arange(len(board.signs)), message.splitlines()
    if solution is not None:
        field, faithful = _boundary.field_in_the_plane(ax, solution, rows, _page.COARSE)
        _boundary.draw_in_the_plane(ax, solution, field, rows, board.class_names)
        return lines if faithful else [*lines, _TOO_FINE]
    _rows.draw_classes(ax, points, board.signs, board.class_names)
    if witness is not None:
        _rows.outline(ax, points, np.flatnonzero(witness), rows, "witness", "o")
        if board.kernel == "linear":  # A kernel's hulls are not in this plane.
            _geometry.draw_hulls(ax, points, board.signs)
            _geometry.draw_common_point(ax, witness @ points / 2)
    return lines
