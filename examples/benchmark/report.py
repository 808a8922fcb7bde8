"""The results as a summary in Markdown, as a CSV of every measurement, and as a plot."""

import csv
import statistics
from pathlib import Path
from typing import Any

from solvers import OURS

Row = dict[str, Any]
_TITLES = {
    "linear": "Linear",
    "text": "Text",
    "rbf": "RBF",
    "squared_hinge": "Squared hinge",
    "squared_text": "Text, squared hinge",
    "logistic": "Logistic",
    "regression": "RBF regression",
    "nu_regression": "RBF ν-regression",
    "one_class": "RBF one-class",
    "nu": "RBF ν-SVM",
}
_OTHER_TITLES = {
    "corners": "Other ordinary problems",
    "floor": "The RBF floor, and the estimator's defaults",
    "constraints": "Constraints",
    "growth": "Growth",
    "latency": "Latency",
    "classes": "Several classes",
    "cv": "Cross-validation",
    "updates": "Updates",
    "dask": "Dask",
    "survey": "The survey",
    "survey-worst": "The survey's worst problems",
}
_EVERYDAY_TITLES = {
    "everyday-fit": "Everyday fits",
    "everyday-predict": "Everyday predictions",
    "everyday-search": "Everyday searches",
    "everyday-start": "A new process",
    "everyday-read": "Reading a file",
}


def _table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines]
    )


def _excess(row: Row, solver: str) -> float | None:
    """A model's objective less the lowest that any solver reached, relatively."""
    objectives = [
        result["objective"] for result in row["results"].values() if "objective" in result
    ]
    own = row["results"][solver].get("objective")
    return None if own is None else (own - min(objectives)) / abs(min(objectives))


def _label(row: Row) -> str:
    title = _TITLES[row["suite"]]
    return title if row["intercept"] else f"{title}, no intercept"


def _formatted(value: float | None, specification: str) -> str:
    return "" if value is None else format(value, specification)


def write_csv(results: dict[str, Any], path: Path) -> None:
    """Write a line for each problem and solver, as in docs/performance.csv."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["suite", "data", "C", "gamma", "nu", "solver", "seconds", "excess", "note"]
        )
        for row in results["rows"]:
            settings = [_formatted(row[name], "g") for name in ("C", "gamma", "nu")]
            problem = [_label(row), row["data"], *settings]
            for solver, result in row["results"].items():
                seconds = _formatted(result.get("seconds"), ".3g")
                excess = _formatted(_excess(row, solver), ".0e")
                writer.writerow([*problem, solver, seconds, excess, result["status"]])


def _summary_line(label: str, peer: str, rows: list[Row], key: str) -> list[list[str]]:
    pairs = [(row["results"].get(peer, {}), row["results"][OURS]) for row in rows]
    pairs = [(theirs, ours) for theirs, ours in pairs if key in theirs and key in ours]
    if not pairs:
        return []
    ratios = [theirs[key] / ours[key] for theirs, ours in pairs]
    at_least = "≥ " if any(theirs["status"] == "capped" for theirs, _ in pairs) else ""
    mean = statistics.geometric_mean(ratios)
    line = [label, peer, str(len(ratios)), f"{at_least}{mean:.1f}", f"{min(ratios):.2f}"]
    excesses = [_excess(row, peer) for row in rows if "objective" in row["results"].get(peer, {})]
    if key != "seconds" or not excesses:
        return [[*line, "", ""]]
    return [[*line, f"{statistics.median(excesses):.0e}", f"{max(excesses):.0e}"]]


def markdown(results: dict[str, Any]) -> str:
    groups: dict[str, list[Row]] = {}
    for row in results["rows"]:
        groups.setdefault(_label(row), []).append(row)
    summary, sections = [], []
    for label, rows in groups.items():
        solvers = list(dict.fromkeys(name for row in rows for name in row["results"]))
        for peer in solvers[1:]:
            summary += _summary_line(label, peer, rows, "seconds")
            summary += _summary_line(f"{label} prediction", peer, rows, "predict_seconds")
    if summary:
        header = ["suite", "against", "problems", "geometric mean", "worst"]
        header += ["its median excess over the optimum", "its largest"]
        sections.append(("Speed-up", _table(header, summary)))
    for part, title in _OTHER_TITLES.items():
        if results.get(part):
            table = _table_of_rows(results[part])
            if part in ("cv", "updates"):
                mean = statistics.geometric_mean(row["ratio"] for row in results[part])
                table += f"\n\nThe geometric mean of the ratios is {mean:.3g}."
            sections.append((title, table))
    for part, title in _EVERYDAY_TITLES.items():
        if results.get(part):
            sections.append((title, _with_speed_ups(results[part])))
    if first := [row for row in results.get("everyday-fit", []) if row["tried first"]]:
        sections.append(("The fits that people try first", _with_speed_ups(first)))
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in sections) + "\n"


def _table_of_rows(rows: list[Row]) -> str:
    header = list(dict.fromkeys(key for row in rows for key in row))
    return _table(header, [[_figure(row.get(key, "")) for key in header] for row in rows])


def _with_speed_ups(rows: list[Row]) -> str:
    """The rows' table, followed by the geometric mean and the worst of their speed-ups."""
    ratios = [row["speed-up"] for row in rows]
    worst = rows[ratios.index(min(ratios))]
    shown = [{key: value for key, value in row.items() if key != "tried first"} for row in rows]
    return (
        f"{_table_of_rows(shown)}\n\n"
        f"The geometric mean of the speed-ups is {statistics.geometric_mean(ratios):.3g}, "
        f"with {sum(ratio < 1 for ratio in ratios)} of {len(rows)} below 1. "
        f"The worst is {min(ratios):.3g}, for {worst['work']}."
    )


def _figure(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def plot(results: dict[str, Any], path: Path) -> None:
    """Draw time against accuracy for the hinge's suites, if any of them ran."""
    from matplotlib.figure import Figure

    styles = {
        OURS: ("#000000", "o"),
        "LinearSVC": ("#E69F00", "s"),
        "ReHLine": ("#009E73", "D"),
        "snapml": ("#56B4E9", "X"),
        "liblinear-multicore": ("#999999", "*"),
        "SVC": ("#0072B2", "^"),
        "CVXPY": ("#CC79A7", "P"),
        "intelex": ("#D55E00", "v"),
    }
    rows = [
        row
        for row in results["rows"]
        if row["intercept"] and row["suite"] in ("linear", "text", "rbf")
    ]
    suites = list(dict.fromkeys(row["suite"] for row in rows))
    if not suites:
        return
    figure = Figure(figsize=(3.8 * len(suites), 4), layout="constrained")
    panels = figure.subplots(1, len(suites), sharey=True, squeeze=False)[0]
    for axes, suite in zip(panels, suites, strict=True):
        for solver, (colour, marker) in styles.items():
            points = [
                (row["results"][solver]["seconds"], max(_excess(row, solver) or 0.0, 1e-12))
                for row in rows
                if row["suite"] == suite and "objective" in row["results"].get(solver, {})
            ]
            if points:
                axes.loglog(
                    *zip(*points, strict=True), marker, color=colour, label=solver, alpha=0.8
                )
        axes.set(title=_TITLES[suite], xlabel="seconds")
        axes.grid(alpha=0.3)
        axes.legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False, fontsize=8
        )
    panels[0].set_ylabel("objective over the best, less 1 (floor 1e-12)")
    figure.savefig(path, dpi=110)
