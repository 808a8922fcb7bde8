"""The explorer in a real browser and in a real kernel, and the lessons as notebooks."""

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

import convexsvm as cs
from convexsvm.cli.main import main
from convexsvm.teaching.explorer.explore import SIZE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
VIEWPORT = {"width": 1366, "height": 650}  # What a browser's own bars leave of 768.
VERMILION, INK = np.array([213, 94, 0]) / 255, np.array([26, 26, 26]) / 255


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def serve(*arguments):
    command = [sys.executable, "-m", "convexsvm", "explore", "--browser", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def columns_of(colour, picture, least):
    """The columns of the plot, left of the controls, with so many pixels of this colour."""
    plot = picture[90:400, 90:660, :3]
    return 90 + np.flatnonzero((np.abs(plot - colour).max(axis=2) < 0.15).sum(axis=0) >= least)


def when(condition, canvas):
    """The canvas's picture, once it meets the condition."""
    for _ in range(300):
        picture = pyplot.imread(io.BytesIO(canvas.screenshot()))
        if condition(picture):
            return picture
        time.sleep(0.2)
    pytest.fail("The picture never changed as it should.")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM or os.name == "nt", reason="It needs Chromium and signals.")
def test_dragging_a_point_in_a_browser_moves_the_boundary(tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "two.csv").write_text("u,v,label\n0,0,a\n4,0,b\n")
    port = free_port()
    with serve(tmp_path / "two.csv", "--port", port) as server, sync_playwright() as driver:
        try:
            address = next(filter(None, (re.search(r"http\S+", line) for line in server.stdout)))[0]
            assert address == f"http://127.0.0.1:{port}"
            with serve("--port", port) as second:
                assert "is in use" in second.stdout.read()
            page = driver.chromium.launch(executable_path=CHROMIUM).new_page(viewport=VIEWPORT)
            page.goto(address)
            canvas = page.locator("canvas").first

            def boundary(picture):
                return columns_of(INK, picture, 290).mean()

            before = when(lambda picture: len(columns_of(INK, picture, 290)) > 0, canvas)
            assert before.shape[:2] == pytest.approx(100 * np.array(SIZE[::-1]), abs=1)
            assert page.evaluate("document.body.scrollHeight") <= VIEWPORT["height"]
            y, x = np.nonzero(np.abs(before[:, :660, :3] - VERMILION).max(axis=2) < 0.15)
            box = canvas.bounding_box()
            x, y = box["x"] + x.mean(), box["y"] + y.mean()
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x - 200, y, steps=4)
            page.mouse.up()
            # The boundary bisects the two points, so it moves half as far.
            expected = boundary(before) - 100
            when(lambda picture: (abs(columns_of(INK, picture, 150) - expected) < 4).any(), canvas)
        finally:
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0


def status_of(port, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status
    finally:
        connection.close()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="It needs signals.")
def test_the_server_answers_only_to_its_own_host_name():
    port = free_port()
    websocket = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    own = [f"127.0.0.1:{port}", f"localhost:{port}", "localhost:9000"]  # The last is forwarded.
    others = [f"other.invalid:{port}", "localhost.invalid", f"127.0.0.1.invalid:{port}"]
    with serve("--port", port) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stdout)
            for host in own + others:
                paths = ["/", "/1", "/1/download.png", "/js/mpl.js"]
                pages = {status_of(port, path, {"Host": host}) for path in paths}
                named = {"Host": host, "Origin": f"http://{host}"}
                upgraded = status_of(port, "/1/ws", websocket | named)
                assert (pages, upgraded) == (({200}, 101) if host in own else ({403}, 403))
            from_another_site = {"Host": own[0], "Origin": "http://other.invalid"}
            assert status_of(port, "/1/ws", websocket | from_another_site) == 403
        finally:
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0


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
