"""The explorer in a real browser and in a real kernel, and the lessons as notebooks."""

import contextlib
import http.client
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
from helpers import ROOT
from matplotlib import pyplot
from scipy import ndimage

import convexsvm as cs
from convexsvm.cli.main import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
VIEWPORT = {"width": 1366, "height": 650}  # What a browser's own bars leave of 768.
BLUE, VERMILION, INK = np.array([[0, 114, 178], [213, 94, 0], [26, 26, 26]]) / 255


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def serve(*arguments):
    command = [sys.executable, "-m", "convexsvm", "explore", "--browser", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM or os.name == "nt":
        pytest.skip("It needs Chromium and signals.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def running(*arguments):
    """A server, which must end at Ctrl-C, and with no error printed."""
    port = free_port()
    with serve(*arguments, "--port", port) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stdout)
            server.port = port
            yield server
        finally:
            server.send_signal(signal.SIGINT)
            output = server.communicate(timeout=60)[0]
        assert (server.returncode, "Traceback" in output) == (0, False), output


class Tab:
    """A page of the explorer. Places are pixels of its canvas, from the top left."""

    def __init__(self, browser, server, zoom=1):
        self.page = browser.new_page(viewport=VIEWPORT, device_scale_factor=zoom)
        self.page.goto(f"http://127.0.0.1:{server.port}")
        self.mouse, self.canvas = self.page.mouse, self.page.locator("canvas").first
        self.when(lambda picture: centres(VERMILION, picture))

    def at(self, x, y):
        box = self.canvas.bounding_box()
        return box["x"] + x, box["y"] + y

    def picture(self):
        return pyplot.imread(io.BytesIO(self.canvas.screenshot(scale="css")))[..., :3]

    def when(self, condition):
        """The canvas's picture, once it meets the condition."""
        for _ in range(200):
            if condition(picture := self.picture()):
                return picture
            time.sleep(0.2)
        pytest.fail("The picture never changed as it should.")

    def shows(self, colour, *places):
        """Wait until the points of this colour are at these places, from left to right."""
        wanted = pytest.approx(np.ravel(places), abs=3)
        return self.when(lambda picture: np.ravel(centres(colour, picture)) == wanted)

    def drag(self, start, end, seconds):
        """Move at 60 events a second, without waiting for the server. Count the frames."""
        self.mouse.move(*self.at(*start))
        self.mouse.down()
        self.page.evaluate(
            "window.shown = 0; figure.imageObj.addEventListener('load', () => shown++)"
        )
        for place in np.linspace(self.at(*start), self.at(*end), 60 * seconds):
            due = time.monotonic() + 1 / 60
            self.mouse.move(*place)
            time.sleep(max(0, due - time.monotonic()))
        self.page.wait_for_function("shown > 0")


def centres(colour, picture):
    """The markers of this colour in the plot, from left to right."""
    inside = np.abs(picture[:434, :680] - colour).max(axis=2) < 0.15
    parts, count = ndimage.label(
        ndimage.binary_dilation(ndimage.binary_erosion(inside), iterations=3)
    )
    return sorted((x, y) for y, x in ndimage.center_of_mass(parts > 0, parts, range(1, count + 1)))


def boundary_column(picture):
    dark = (np.abs(picture[90:400, 90:660] - INK).max(axis=2) < 0.3).sum(axis=0)
    return 90 + dark.argmax()


# The points (0, 0) and (4, 0) are drawn here.
LEFT, RIGHT = (127, 247), (622, 247)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "two.csv").write_text("u,v,label\n0,0,a\n4,0,b\n")
    with running(tmp_path / "two.csv") as server:
        yield server


@pytest.mark.slow
def test_the_picture_follows_a_drag_of_60_moves_a_second(browser, server):
    tab = Tab(browser, server)
    assert tab.shows(VERMILION, RIGHT).shape[:2] == pytest.approx((520, 1040), abs=1)
    assert tab.page.evaluate("document.body.scrollHeight") <= VIEWPORT["height"]
    tab.drag(RIGHT, (RIGHT[0] - 200, RIGHT[1]), seconds=2)
    picture = tab.shows(VERMILION, (RIGHT[0] - 200, RIGHT[1]))  # The button is still down.
    assert boundary_column(picture) == pytest.approx((LEFT[0] + RIGHT[0] - 200) / 2, abs=3)
    tab.mouse.up()
    fresh = Tab(browser, server).picture()
    tab.when(lambda picture: (picture == fresh).all())  # No frame has left a trace.


@pytest.mark.slow
def test_a_drag_is_followed_where_each_solve_is_too_hard_to_finish(browser, tmp_path):
    # Iris's last two species overlap in their first two features.
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    rows = np.column_stack(
        [X[50:, :2] + np.random.default_rng(0).normal(0, 0.01, (100, 2)), y[50:]]
    )
    np.savetxt(tmp_path / "iris.csv", rows, "%g", ",", header="u,v,label", comments="")
    with running(tmp_path / "iris.csv") as server:
        tab = Tab(browser, server)
        start = centres(VERMILION, tab.picture())[-1]
        tab.mouse.click(*tab.at(793, 123))  # RBF
        tab.mouse.click(*tab.at(708, 120))  # hard
        tab.drag(start, (start[0] + 12, start[1]), seconds=1)
        end = pytest.approx((start[0] + 12, start[1]), abs=3)
        tab.when(lambda picture: centres(VERMILION, picture)[-1] == end)


@pytest.mark.slow
def test_nothing_sticks_after_a_double_click_or_a_release_outside(browser, server):
    tab = Tab(browser, server)
    tab.mouse.dblclick(*tab.at(200, 100))
    tab.mouse.dblclick(*tab.at(550, 100), button="right")
    tab.mouse.move(*tab.at(300, 400), steps=5)
    tab.mouse.down()
    tab.mouse.move(*tab.at(300, 600), steps=5)
    tab.mouse.up()
    tab.mouse.move(*tab.at(400, 200), steps=5)
    tab.mouse.click(*tab.at(600, 350), button="right")  # Once this shows, all before it has.
    picture = tab.shows(VERMILION, (550, 100), (600, 350), RIGHT)
    found = np.ravel(centres(BLUE, picture))
    assert found == pytest.approx([*LEFT, 200, 100, 300, 432], abs=3)  # The last is on the edge.

    tab.mouse.dblclick(*tab.at(900, 221))  # C's slider runs from 10⁻⁴ at 723 to 10⁴ at 957.
    tab.mouse.move(*tab.at(750, 221), steps=5)
    with tab.page.expect_download() as download:
        tab.page.select_option("select", "svg")
        tab.page.get_by_alt_text("Download plot").click()
    texts = re.findall("<!-- (.*) -->", download.value.path().read_text(encoding="utf-8"))
    (C,) = re.findall(r"hinge loss, C = (\S+)", " ".join(texts))
    assert 80 < float(C) < 140
    assert "Clear" not in texts
    assert (download.value.suggested_filename, len(tab.page.context.pages)) == ("svm.svg", 1)


@pytest.mark.slow
def test_keys_a_reload_a_second_window_and_a_stopped_server(browser, server):
    tab = Tab(browser, server)
    tab.mouse.click(*tab.at(200, 100))
    for key in "ql":
        tab.page.keyboard.press(key)
    tab.mouse.click(*tab.at(250, 350))
    tab.shows(BLUE, LEFT, (200, 100), (250, 350))

    tab.page.get_by_alt_text("Left button pans").click()
    tab.page.wait_for_selector("button.active")
    tab.page.reload()
    tab.shows(BLUE, LEFT, (200, 100), (250, 350))
    tab.mouse.click(*tab.at(200, 100), button="right")
    tab.shows(BLUE, LEFT, (250, 350))

    second = Tab(browser, server, zoom=1.5)
    second.mouse.click(*second.at(500, 120), button="right")
    for each in tab, second:
        picture = each.shows(VERMILION, (500, 120), RIGHT)
        assert picture.shape[:2] == pytest.approx((520, 1040), abs=1)
    with serve("--port", server.port) as another:
        assert "is in use" in another.stdout.read()

    server.send_signal(signal.SIGINT)
    server.wait(60)
    tab.page.get_by_text("The explorer has stopped").wait_for()
    assert tab.canvas.count() == 0


@contextlib.contextmanager
def request(port, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            yield response.status
    finally:
        connection.close()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="It needs signals.")
def test_the_server_answers_only_to_its_own_host_name(server):
    port = server.port
    websocket = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    own = [f"127.0.0.1:{port}", f"localhost:{port}", "localhost:9000"]  # The last is forwarded.
    others = [f"other.invalid:{port}", "localhost.invalid", f"127.0.0.1.invalid:{port}"]
    for host in own + others:
        named = {"Host": host, "Origin": f"http://{host}"}
        with request(port, "/1/ws", websocket | named) as upgraded:  # Its figure lasts meanwhile.
            pages = set()
            for path in "/", "/1", "/1/download.png", "/js/mpl.js":
                with request(port, path, {"Host": host}) as status:
                    pages.add(status)
        assert (pages, upgraded) == (({200}, 101) if host in own else ({403}, 403))
    from_another_site = {"Host": own[0], "Origin": "http://other.invalid"}
    with request(port, "/1/ws", websocket | from_another_site) as status:
        assert status == 403


def outputs_of(notebook):
    from nbclient import NotebookClient

    NotebookClient(notebook, kernel_name="python3").execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")


@pytest.mark.slow
def test_a_notebook_gets_a_live_explorer_and_keeps_its_still_pictures(kernel):
    cells = ["import convexsvm as cs\ncs.explore()", "cs.plot.losses();"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    explorer, picture = outputs_of(notebook)
    widget = "application/vnd.jupyter.widget-view+json"
    assert (widget in explorer.data, widget in picture.data) == (True, False)
    assert "image/png" in picture.data


def test_the_lessons_are_written_once(tmp_path, capsys):
    assert main(["lessons", str(tmp_path)]) == 0
    scripts = sorted((ROOT / "examples" / "lessons").glob("*.py"))
    assert sorted(file.stem for file in tmp_path.iterdir()) == [file.stem for file in scripts]
    for file in tmp_path.iterdir():
        notebook = nbformat.read(file, as_version=4)
        nbformat.validate(notebook)
        for code in (cell.source for cell in notebook.cells if cell.cell_type == "code"):
            assert not re.search(r"print\(\s*cs\.explain", code)
            assert not code.splitlines()[-1].startswith("cs.plot.")
    file.write_text("my work")
    assert main(["lessons", str(tmp_path)]) == 2
    assert file.read_text() == "my work"


@pytest.mark.slow
def test_a_lesson_shows_its_picture_and_html_and_no_stray_line(tmp_path, kernel):
    main(["lessons", str(tmp_path)])
    outputs = outputs_of(nbformat.read(next(tmp_path.glob("04*")), as_version=4))
    assert {output.output_type for output in outputs} == {"stream", "display_data"}
    shown = [output.data for output in outputs if "data" in output]
    assert any("<h4>The dual</h4>" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"port": 8000}, "only for the browser"), ({"browser": True, "port": 70000}, "at most")],
)
def test_a_port_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.explore(**options)
