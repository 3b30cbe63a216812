"""The `dashboard` command: a saved W&B workspace for one sweep."""

import os

from crisp.errors import InputError, brief
from crisp.files import read_header
from crisp.layout import bank_file
from sweeper.results.status import Status
from sweeper.results.uploads import check_logged_in
from sweeper.spec.models import Wandb


def _losses(status: Status) -> list[str]:
    """Those that some study's trials log."""
    firsts = [trial for study in status.studies for trial in study.trials[:20] if trial.steps[1:]]
    curves = [read_header(bank_file(status.folder.trial(trial.id), 1))["losses"] for trial in firsts]
    names = ["total", "class", "bce", "dice", *(name for curve in curves for point in curve[:1] for name in point)]
    return [name for name in dict.fromkeys(names) if name != "iteration"]


def save_dashboard(status: Status, settings: Wandb) -> str:
    """Returns its address."""
    check_logged_in()
    os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    import wandb
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    from sweeper.results.runs import config_key

    searched = list(dict.fromkeys(key for trial in status.trials for key in trial.params))
    objectives = status.studies[0].objectives if status.studies else ["map"]
    axes = [panels.Config(config_key(key)) for key in searched] + list(map(panels.SummaryMetric, objectives))
    sections = {
        "Search": [
            panels.ParallelCoordinatesPlot(columns=list(map(panels.ParallelCoordinatesPlotColumn, axes))),
            panels.ParameterImportancePlot(with_respect_to=objectives[0]),
            panels.ScatterPlot(x=panels.SummaryMetric("forgetting"), y=panels.SummaryMetric("map")),
        ],
        "By step": [
            panels.LinePlot(x="step", y=[name], title=name)
            for name in ("map", "forgetting", "map_old", "map_new", "ap50", "ar1")
        ],
        "Losses": [panels.LinePlot(x="iteration", y=[f"loss/{name}"], title=name) for name in _losses(status)],
        "Classes and tracks": [
            panels.WeavePanelSummaryTable(table_name="ap_per_class"),
            panels.MediaBrowser(media_keys=["tracks"]),
        ],
    }
    try:
        workspace = workspaces.Workspace(
            name=f"crisp-sweep {status.manifest['id']}",
            entity=settings.entity or wandb.Api(timeout=30).default_entity,
            project=settings.project,
            sections=[workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()],
            runset_settings=workspaces.RunsetSettings(filters=[workspaces.Config("sweep") == status.manifest["id"]]),
        )
        return workspace.save().url
    except Exception as error:  # Its client raises many kinds for a server that refuses or does not answer.
        raise InputError(
            f"W&B did not save the workspace: {brief(error)} Check wandb.entity, and run "
            "`crisp-sweep sync` first so that the project exists."
        ) from None
