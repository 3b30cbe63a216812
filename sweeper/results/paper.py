"""Tables ready for a paper: each study's winner, with mean and spread over `confirm`'s seeds where there are any."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from crisp.errors import InputError
from crisp.settings import Config
from sweeper.results.status import Status
from sweeper.results.tables import as_csv
from sweeper.spec.models import ROW
from sweeper.spec.reading import read_spec

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {"±": r"$\pm$", "✓": r"$\surd$", "\n": " ", "[": "{[}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_MARKDOWN = {char: "\\" + char for char in "\\`*_[]<>|&~$"} | {"\n": " "}
_NAMES = {"crisp": "CRISP", "eclipse": "ECLIPSE", "ft": "FT", "mib": "MiB", "comformer": "CoMFormer"}
_NAMES |= {
    "combo": "CoMBO (adapted)",
    "joint": "Joint",
    "visage": "VISAGE",
    "minvis": "MinVIS",
    "map": "mAP",
    "forgetting": "FR",
}


@dataclass(frozen=True)
class Row:
    """A study's winner."""

    name: str
    scenario: str
    config: Config
    runs: list[list[dict[str, Any]]]
    """The records of its steps, for each seed."""
    videos: str

    def values(self, metric: str, step: int = -1) -> list[float]:
        return [value for run in self.runs if step < len(run) and (value := run[step][metric]) is not None]

    def cell(self, metric: str, step: int = -1) -> tuple[float | None, float | None]:
        values = self.values(metric, step)
        return fmean(values) if values else None, stdev(values) if values[1:] else None


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]
    """Text, or a pair of mean and standard deviation."""

    def cells(self) -> list[list[str]]:
        return [[_words(cell) for cell in row] for row in (self.header, *self.rows)]

    def render(self, style: str) -> str:
        if style == "csv":
            pairs = [isinstance(cell, tuple) for cell in self.rows[0]]
            header = [
                own for name, pair in zip(self.header, pairs, strict=True) for own in [name, f"{name} sd"][: 1 + pair]
            ]
            return as_csv(
                header, [[own for c in row for own in (c if isinstance(c, tuple) else [c])] for row in self.rows]
            )
        escapes = str.maketrans(_LATEX if style == "latex" else _MARKDOWN)
        header, *rows = ([cell.translate(escapes) for cell in row] for row in self.cells())
        if style == "markdown":
            return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
        top, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
        columns = "".join("r" if isinstance(cell, tuple) else "l" for cell in self.rows[0])
        return "\n".join(
            [rf"\begin{{tabular}}{{{columns}}}", r"\hline", top, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
        )


def rows_of(sweeps: Sequence[Status]) -> list[Row]:
    rows: list[Row] = []
    for status in sweeps:
        for study in status.studies:
            if not (trial := status.winner(study)):
                continue
            runs, videos = [trial.steps], "valid, 1 run"
            if verdict := status.verdicts.studies.get(study.name):
                steps = [
                    verdict.winner.records(verdict.split, step) for step in range(len(verdict.winner.reruns[0].steps))
                ]
                runs, videos = list(map(list, zip(*steps, strict=True))), f"{verdict.split}, {len(steps[0])} seeds"
            config = read_spec(status.folder.trial(trial.id) / "config.yaml").config
            sizes = "-".join(str(len(step["classes"])) for step in runs[0])
            scenario = config.scenario if isinstance(config.scenario, str) else sizes
            others = [
                f"{key}={json.dumps(own)}"
                for key, own in study.compare.items()
                if key not in ("method", "architecture", "scenario", ROW)
            ]
            system = [_NAMES.get(config.method, config.method), _NAMES.get(config.architecture)]
            name = first = ", ".join(
                filter(None, [*([study.compare[ROW]] if ROW in study.compare else system), *others])
            )
            while (name, scenario) in {(row.name, row.scenario) for row in rows}:
                name = f"{first} ({status.folder.path.name})" if name == first else name + "'"
            rows.append(Row(name, scenario, config, runs, videos))
    return rows


def table_of(kind: str, rows: Sequence[Row], metric: str = "map") -> Table:
    if not rows:
        raise InputError("No study has a complete trial yet. Let the sweep run further first.")
    shown, nothing = _NAMES.get(metric, metric), (None, None)
    if kind == "steps":
        steps = range(max(len(row.runs[0]) for row in rows))
        body = [[row.name, row.scenario, *(row.cell(metric, step) for step in steps), row.videos] for row in rows]
        return Table(["Method", "Scenario", *(f"{shown} {step}" for step in steps), "Measured on"], body)
    columns = ["step-0 mAP", shown, "FR"]

    def figures(row: Row | None) -> list[Any]:
        return [row.cell("map", 0), row.cell(metric), row.cell("forgetting")] if row else [nothing] * 3

    if kind == "ablation":
        body = [[row.name, row.scenario, *_parts(row.config), *figures(row), row.videos] for row in rows]
        return Table(["Method", "Scenario", "ARSP", "ISC", "PCA", "IC", *columns, "Measured on"], body)
    scenarios, found = (
        list(dict.fromkeys(row.scenario for row in rows)),
        {(row.name, row.scenario): row for row in rows},
    )
    body = [
        [
            name,
            *(cell for scenario in scenarios for cell in figures(found.get((name, scenario)))),
            "; ".join(dict.fromkeys(row.videos for row in rows if row.name == name)),
        ]
        for name in dict.fromkeys(row.name for row in rows)
    ]
    return Table(
        ["Method", *(f"{scenario} {column}" for scenario in scenarios for column in columns), "Measured on"], body
    )


def _parts(config: Config) -> list[str]:
    from crisp.levels import effective

    own = effective(config).incremental
    return ["✓" if used else "" for used in (own.prompts, own.loss.isc, own.init.method == "pca", own.loss.ic)]


def _words(cell: Any) -> str:
    if not isinstance(cell, tuple):
        return cell
    mean, spread = cell
    return "-" if mean is None else f"{mean:.2f}" if spread is None else f"{mean:.2f} ± {spread:.2f}"
