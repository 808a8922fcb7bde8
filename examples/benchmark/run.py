"""Time convexsvm and its peers, and report the accuracy that each reaches.

python examples/benchmark/run.py --quick
python examples/benchmark/run.py DATA_FOLDER --output results
python examples/benchmark/run.py DATA_FOLDER --parts everyday-fit --only iris LinearSVR
python examples/benchmark/run.py --quick --parts survey --first-seed 1000 --count 100 --only NuSV
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cluster
import constrained
import corners
import everyday
import report
import scale
import suites
import survey_problems
import timing
import workflows
from solvers import OURS, SOLVERS

PARTS = ["linear", "text", "rbf", *suites.SMOOTH, "squared_text", *suites.KINDS]
PARTS += ["corners", "floor", "constraints", "growth", "latency", "classes", "cv"]
PARTS += ["updates", "dask", "survey", "everyday", *everyday.PARTS]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path, help="holds NAME.svm.xz and NAME.csv")
    source.add_argument("--quick", action="store_true", help="use small generated or bundled data")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="run the everyday or survey rows with any TEXT"
    )
    parser.add_argument("--first-seed", type=int, default=0, help="of the survey's problems")
    parser.add_argument(
        "--count", type=int, help="of the survey's problems: 500, or 14 in a quick run of all"
    )
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="time the everyday parts on one thread, in processor time, as suits a busy machine",
    )
    parser.add_argument("--peers", nargs="*", choices=list(SOLVERS)[1:], default=list(SOLVERS)[1:])
    parser.add_argument(
        "--cap", type=float, help="seconds before a solver is stopped: 60, or 5 in the survey"
    )
    parser.add_argument(
        "--output", type=Path, help="a folder for the JSON, the tables, the CSV and the plot"
    )
    options = parser.parse_args()
    options.cases = [case for case in suites.cases(options.quick) if case.suite in options.parts]
    options.tasks = [
        task
        for task in everyday.tasks()
        if {"everyday", task.part} & set(options.parts)
        and any(text in task.name for text in options.only or [""])
        and (options.folder or not task.file)
    ]
    count = options.count or (14 if options.quick and options.parts != ["survey"] else 500)
    drawn = survey_problems.problems(options.first_seed, count, options.only or [""])
    options.drawn = list(drawn) if "survey" in options.parts else []
    others = set(options.parts) - {"survey", "everyday", *everyday.PARTS}
    if (options.only or options.cpu_time) and others:
        parser.error("--only and --cpu-time need --parts to name only the survey or everyday parts")
    if options.only and not options.tasks + options.drawn:
        parser.error(f"no row of these parts contains {' or '.join(options.only)}")
    if options.folder:
        files = [case.file for case in options.cases]
        files += [task.file for task in options.tasks if task.file]
        if {"classes", "cv"} & set(options.parts):
            files += workflows.FILES
        if "updates" in options.parts:
            files += [case.file for case in suites.cases(False) if case.suite == "rbf"]
        if "constraints" in options.parts:
            files += constrained.FILES
        if "corners" in options.parts:
            files += corners.FILES
        if "floor" in options.parts:
            files += [case.file for case in suites.cases(quick=False) if case.suite == "rbf"]
        missing = {file for file in files if not (options.folder / file).exists()}
        if missing:
            parser.error(f"{options.folder} lacks {', '.join(sorted(missing))}")
    return options


def main() -> None:
    options = _arguments()
    results: dict[str, Any] = {"rows": []}
    for case in options.cases:
        X, y = suites.load(case, options.folder)
        names = [OURS, *(peer for peer in case.peers if peer in options.peers)]
        measured = {name: timing.measure(name, X, y, case, options.cap or 60) for name in names}
        results["rows"].append(asdict(case) | {"results": measured})
        times = {name: round(result.get("seconds", 0), 3) for name, result in measured.items()}
        print(case, times, file=sys.stderr)
    for part, measure, argument in [
        ("corners", corners.corners, options.folder),
        ("floor", workflows.rbf_floor_and_defaults, options.folder),
        ("constraints", constrained.cost_of_constraints, options.folder),
        ("growth", scale.growth, options.quick),
        ("latency", scale.latency, options.quick),
        ("classes", workflows.several_classes, options.folder),
        ("cv", workflows.cross_validation, options.folder),
        ("updates", workflows.updates, options.folder),
        ("dask", cluster.on_dask, options.quick),
    ]:
        if part in options.parts:
            results[part] = measure(argument)
    if options.drawn:
        import survey  # It needs Unix, and the other parts do not.

        rows = survey.run(options.drawn, options.cap or survey.CAP)
        results["survey"], results["survey-worst"] = survey.figures(rows), survey.worst(rows)
        results["survey-rows"] = rows
    results |= everyday.run(options.tasks, options.folder, options.cpu_time)
    tables = report.markdown(results)
    print(tables)
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
        (options.output / "results.json").write_text(json.dumps(results, indent=1))
        (options.output / "results.md").write_text(tables, encoding="utf-8")
        if results["rows"]:
            report.write_csv(results, options.output / "performance.csv")
            report.plot(results, options.output / "time-accuracy.png")


if __name__ == "__main__":
    main()
