"""The `report` command: one HTML file that needs no network."""

import base64
import io
import json
import warnings
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from crisp.errors import InputError
from crisp.files import write_text
from crisp.model.banks import banks_in, start_name
from sweeper.results import figures
from sweeper.results.models import model_of
from sweeper.results.paper import rows_of, table_of
from sweeper.results.previews import previews
from sweeper.results.status import Status
from sweeper.results.tables import points
from sweeper.search.record import Entry
from sweeper.search.trials import Trial, ranked

STUDIES_IN_DETAIL = 12
_COLUMNS = ("map", "map_base", "map_new", "forgetting", "ar1")


def write_report(status: Status) -> Path:
    rows, winners = rows_of([status]), [(study, status.winner(study)) for study in status.studies]
    complete = [(study, winner) for study, winner in winners if winner and winner.state == "complete"]
    metrics = list(dict.fromkeys([*(name for study in status.studies for name in study.objectives), *_COLUMNS]))
    keys = list(dict.fromkeys(key for trial in status.trials for key in trial.params))
    template = (files("sweeper.results") / "report.html").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            name=status.folder.path.name,
            state=status.manifest["state"],
            error=status.manifest.get("error"),
            ended=sum(trial.ended for trial in status.trials),
            verdicts=_verdicts(status, complete),
            comparison=table_of("methods", rows).cells() if rows else None,
            curves=_source(figures.winners_by_step(rows, "map")) if len(rows) > 1 else None,
            studies=[_section(status, study, winner) for study, winner in complete[:STUDIES_IN_DETAIL]],
            left_out=max(0, len(complete) - STUDIES_IN_DETAIL),
            time=_source(figures.device_time(list(status.by_id.values()))) if rows else None,
            header=[
                "trial",
                *["study"] * (len(winners) > 1),
                "state",
                *metrics,
                *(k.removeprefix("incremental.") for k in keys),
            ],
            trials=[_cells(trial, metrics, keys, len(winners) > 1) for trial in _best_first(status)],
        )
    )
    write_text(status.folder.path / "report.html", page)
    return status.folder.path / "report.html"


def _verdicts(status: Status, complete: list[tuple[Entry, Trial]]) -> list[str]:
    sentences = status.verdicts.sentences
    for study, winner in complete:
        if study.name not in status.verdicts.studies:
            metric, baseline = study.objectives[0], study.trials[0]
            text = f"rial {winner.id} leads with {winner.steps[-1][metric]:.2f} {metric} on validation"
            if winner is baseline:
                text += "; it is the baseline."
            else:
                text += f", against the baseline's {baseline.steps[-1][metric]:.2f}" * (baseline.state == "complete")
                text += "; until it is confirmed, that may be luck."
            sentences.append(("T" if study.name == "default" else f"In {study.name}, t") + text)
    return sentences or ["No trial is complete yet."]


def _section(status: Status, study: Entry, winner: Trial) -> dict[str, Any]:
    try:
        strips = [list(map(_source, strip)) for strip in previews(status.folder, winner, videos=2, frames=4)]
        note = None
    except InputError as error:
        strips, note = [], f"Tracks cannot be drawn here. {error}"
    return {
        "name": study.name,
        "winner": winner.id,
        "settings": [(key, _text(value), _text(study.trials[0].params[key])) for key, value in winner.params.items()],
        "figures": [(title, _source(figure)) for title, figure in _figures(status, study, winner)],
        "strips": strips,
        "note": note,
    }


def _figures(status: Status, study: Entry, winner: Trial) -> Iterator[tuple[str, Figure]]:
    complete, baseline, metric = ranked(study.trials, study.objectives), study.trials[0], study.objectives[0]
    if winner.steps[-1]["forgetting"] is not None:
        yield "mAP against forgetting", figures.trade_off(complete, winner, baseline)
    for name, label in (("map", "mAP"), ("ar1", "AR1")):
        yield f"{label} by step", figures.by_step(study.trials, winner, baseline, name, label)
    yield f"AP by class and step, trial {winner.id}", figures.class_heat_map(winner)
    if len(complete) >= figures.FEWEST_FOR_IMPORTANCE and len(winner.params) > 1:
        yield "Importance of the settings", figures.importance(complete, metric)
    for key in winner.params:
        yield f"Slice: {key.removeprefix('incremental.')}", figures.slice_of(complete, key, metric)
    weights = model_of(status.folder.path, status.folder.trial(winner.id), winner.facts, len(winner.steps)).weights
    banks = [weights[start_name(bank)].numpy() for bank in banks_in(weights)]
    if sum(map(len, banks)) > 3:
        yield f"t-SNE of the queries, trial {winner.id}", figures.bank_map(banks)
    yield f"Correlation of the queries, trial {winner.id}", figures.bank_cosines(banks)


def _best_first(status: Status) -> list[Trial]:
    best = [trial for study in status.studies for trial in ranked(study.trials, study.objectives)]
    return best + [trial for trial in status.trials if trial.state != "complete"]


def _cells(trial: Trial, metrics: list[str], keys: list[str], with_study: bool) -> list[str]:
    state = trial.state + ", baseline" * trial.baseline + (f" ({trial.error})" if trial.error else "")
    values = [points(trial.steps[-1][name] if trial.state == "complete" else None) for name in metrics]
    settings = [_text(trial.params[key]) if key in trial.params else "-" for key in keys]
    return [str(trial.id), *[trial.study] * with_study, state, *values, *settings]


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def _source(picture: Figure | Image.Image) -> str:
    """As a data address."""
    file = io.BytesIO()
    if isinstance(picture, Figure):
        # The browser draws the text, so it also has the glyphs that matplotlib's font lacks.
        with warnings.catch_warnings(action="ignore"), rc_context({"svg.fonttype": "none"}):
            picture.savefig(file, format="svg")
    else:
        picture.thumbnail((640, 640))
        picture.save(file, "jpeg", quality=85)
    kind = "svg+xml" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
