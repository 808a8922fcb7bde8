"""The results as Markdown tables, and as a plot of time against accuracy."""

import statistics
from pathlib import Path
from typing import Any

from solvers import OURS
from suites import SMOOTH

Row = dict[str, Any]
_TITLES = {
    "linear": "Linear",
    "text": "Text",
    "rbf": "RBF",
    "squared_hinge": "Squared hinge",
    "logistic": "Logistic",
}
_OTHER_TITLES = {
    "growth": "Growth",
    "latency": "Latency",
    "classes": "Several classes",
    "cv": "Cross-validation",
    "dask": "Dask",
}


def _table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines]
    )


def _excess(row: Row, solver: str) -> float | None:
    """A model's objective over the lowest that any solver reached, less 1."""
    objectives = [
        result["objective"] for result in row["results"].values() if "objective" in result
    ]
    own = row["results"][solver].get("objective")
    return None if own is None else own / min(objectives) - 1


def _cell(row: Row, solver: str) -> str:
    result = row["results"].get(solver)
    if result is None or result["status"] == "failed":
        return "" if result is None else "failed"
    if result["status"] == "capped":
        return f"> {result['seconds']:.0f} (capped)"
    note = "" if result["status"] == "optimal" else result["status"]
    wins = "**" if result["seconds"] < row["results"][OURS].get("seconds", 0) else ""
    return f"{wins}{result['seconds']:.3g}{wins} ({_excess(row, solver):.0e}) {note}".strip()


def _summary_line(label: str, peer: str, rows: list[Row], key: str) -> list[list[str]]:
    pairs = [(row["results"].get(peer, {}), row["results"][OURS]) for row in rows]
    pairs = [(theirs, ours) for theirs, ours in pairs if key in theirs and key in ours]
    if not pairs:
        return []
    ratios = [theirs[key] / ours[key] for theirs, ours in pairs]
    at_least = "≥ " * any(theirs["status"] == "capped" for theirs, _ in pairs)
    mean = statistics.geometric_mean(ratios)
    return [[label, peer, str(len(ratios)), f"{at_least}{mean:.1f}", f"{min(ratios):.2f}"]]


def markdown(results: dict[str, Any]) -> str:
    groups: dict[str, list[Row]] = {}
    for row in results["rows"]:
        label = _TITLES[row["suite"]] + ", no intercept" * (not row["intercept"])
        groups.setdefault(label, []).append(row)
    summary, sections = [], []
    for label, rows in groups.items():
        solvers = list(dict.fromkeys(name for row in rows for name in row["results"]))
        for peer in solvers[1:]:
            summary += _summary_line(label, peer, rows, "seconds")
            summary += _summary_line(f"{label} prediction", peer, rows, "predict_seconds")
        lines = [
            [row["data"], f"{row['C']:g}" + (f", {row['gamma']:g}" if row["gamma"] else "")]
            + [_cell(row, solver) for solver in solvers]
            for row in rows
        ]
        sections.append(
            (label, _table(["data", "C, γ" if rows[0]["gamma"] else "C", *solvers], lines))
        )
    if summary:
        header = ["suite", "peer", "rows", "geometric mean", "worst row"]
        sections.insert(0, ("Speed-up", _table(header, summary)))
    for part, title in _OTHER_TITLES.items():
        if results.get(part):
            header = list(dict.fromkeys(key for row in results[part] for key in row))
            lines = [[_figure(row.get(key, "")) for key in header] for row in results[part]]
            sections.append((title, _table(header, lines)))
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in sections) + "\n"


def _figure(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    styles = {
        OURS: ("#000000", "o"),
        "LinearSVC": ("#E69F00", "s"),
        "ReHLine": ("#009E73", "D"),
        "SVC": ("#0072B2", "^"),
        "CVXPY": ("#CC79A7", "P"),
        "intelex": ("#D55E00", "v"),
    }
    rows = [row for row in results["rows"] if row["intercept"] and row["suite"] not in SMOOTH]
    suites = list(dict.fromkeys(row["suite"] for row in rows))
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
            loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, frameon=False, fontsize=8
        )
    panels[0].set_ylabel("objective over the best, less 1 (floor 1e-12)")
    figure.savefig(path, dpi=110)
