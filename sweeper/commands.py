"""What each command does with its arguments. Each imports what it needs, so that the quick ones answer at once."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from crisp.errors import InputError

if TYPE_CHECKING:
    from sweeper.folder import Folder
    from sweeper.results.status import Status
    from sweeper.spec.models import Spec


def _spec(arguments: Namespace) -> "Spec":
    """The one that the command names, or else the one in its sweep's folder."""
    from sweeper.spec.reading import read_spec

    if "spec" in arguments:
        return read_spec(arguments.spec, arguments.set)
    _folder(arguments).read()
    return read_spec(_folder(arguments).spec, arguments.set)


def _folder(arguments: Namespace) -> "Folder":
    from sweeper.folder import Folder

    return Folder(arguments.folder)


def _status(arguments: Namespace) -> "Status":
    from sweeper.results.status import Status

    return Status(_folder(arguments))


def run(arguments: Namespace) -> int:
    """run a sweep; the same command resumes or extends it"""
    spec = _spec(arguments)
    from sweeper.run import run

    return run(spec, _folder(arguments), arguments.address)


def init(arguments: Namespace) -> None:
    """write a commented starting spec for your own data"""
    from sweeper.spec.starting import Sources, write_starting_spec

    sources = Sources(**{name: getattr(arguments, name) for name in Sources.__annotations__})
    print(write_starting_spec(arguments.file, sources))


def generate(arguments: Namespace) -> None:
    """write VISAGE's track or swap videos as a YouTube-VIS file with frames"""
    from sweeper.generate import Films, generate

    print(generate(Films(**{name: getattr(arguments, name) for name in Films.__annotations__}), arguments.out))


def schema(_arguments: Namespace) -> None:
    """print the JSON schema of a spec, for editors"""
    from sweeper.spec.reference import json_schema

    print(json_schema(), end="")


def plan(arguments: Namespace) -> None:
    """check a spec without training, and show what a run would do"""
    spec = _spec(arguments)
    from sweeper.plan import plan

    plan(spec, arguments.measure)


def status(arguments: Namespace) -> None:
    """show a sweep's progress and leaders"""
    from sweeper.results.tables import as_csv

    status = _status(arguments)
    if arguments.json:
        print(json.dumps(status.as_json()))
    elif arguments.csv:
        rows = status.rows()
        header = list(dict.fromkeys(name for row in rows for name in row))
        print(as_csv(header, [list(map(row.get, header)) for row in rows]), end="")
    else:
        status.show()


def report(arguments: Namespace) -> None:
    """write DIR/report.html"""
    status = _status(arguments)
    from sweeper.results.report import write_report

    print(write_report(status))


def table(arguments: Namespace) -> None:
    """print a table of the studies' winners, ready for a paper"""
    from crisp.evaluation.metrics import METRICS
    from sweeper.results.paper import rows_of, table_of

    if arguments.metric not in METRICS:
        raise InputError(f"--metric {arguments.metric} is unknown. Give one of: {', '.join(METRICS)}.")
    rows = rows_of([_status(Namespace(folder=folder)) for folder in arguments.folders])
    print(table_of(arguments.kind, rows, arguments.metric).render(arguments.format), end="")
    if arguments.pdf:
        from crisp.files import replacing
        from sweeper.results.figures import winners_by_step

        with replacing(arguments.pdf) as path:
            winners_by_step(rows, arguments.metric).savefig(path, format="pdf")


def confirm(arguments: Namespace) -> int:
    """rerun the leaders and the baseline on fresh seeds, and say whether the gain is real"""
    spec, folder = _spec(arguments), _folder(arguments)
    from sweeper.confirm import Confirmation, confirm
    from sweeper.launch.submit import launch

    wanted = Confirmation(arguments.top, arguments.seeds, arguments.vary, arguments.level)
    if not arguments.on:
        if arguments.dry_run:
            raise InputError("--dry-run shows what --on would submit. Give both, or neither.")
        return confirm(spec, folder, wanted, arguments.address, arguments.json)
    options = [f"--{name}={value}" for name, value in vars(wanted).items()]
    return launch(
        spec, arguments.on, folder, arguments.address, arguments.dry_run, ["confirm", str(folder.path), *options]
    )


def export(arguments: Namespace) -> None:
    """write the best trial's config, weights and metrics"""
    from sweeper.results.export import Choice, export, export_checkpoint
    from sweeper.results.export_folder import add_detectron2_files, read_export
    from sweeper.results.tables import say

    if arguments.folder.is_file() != bool(arguments.spec) or (arguments.set and not arguments.spec):
        raise InputError("Give the folder of a sweep, or a checkpoint file with the --spec that describes its model.")
    if arguments.spec:
        say(export_checkpoint(arguments.folder, _spec(arguments).config, arguments.to))
    else:
        say(export(arguments.folder, arguments.to, Choice(arguments.trial, arguments.study, arguments.max_forgetting)))
    if arguments.detectron2:
        add_detectron2_files(arguments.to, *read_export(arguments.to))


def train(arguments: Namespace) -> int:
    """train one sequence without Ray, or teach an export new classes"""
    spec = _spec(arguments)
    from sweeper.train import train, train_further

    options = (arguments.folder, arguments.json, "cpu" if spec.resources.gpus == 0 else None)
    if arguments.start:
        return train_further(spec.config, arguments.start, *options)
    return train(spec.config, spec.sweep.reuse, *options)


def predict(arguments: Namespace) -> None:
    """write an export's results for a video, a folder of frames or a YouTube-VIS file"""
    from crisp.evaluation.prediction import Predictor
    from sweeper.predict import predict
    from sweeper.results.export_folder import read_export

    predictor = Predictor(*read_export(arguments.model, arguments.set))
    predict(predictor, arguments.input, arguments.out, arguments.frames, arguments.draw)


def score(arguments: Namespace) -> None:
    """score a YouTube-VIS results file"""
    from crisp.evaluation.results import score_results
    from sweeper.results.tables import points, print_table

    scores = score_results(arguments.annotations, arguments.predictions, arguments.categories)
    if arguments.json:
        print(json.dumps(scores))
        return
    for header, values in ((["class", "AP"], scores.pop("per_class")), (["metric", "points"], scores)):
        print_table(header, [(name, points(value)) for name, value in values.items()])
        print()


def launch(arguments: Namespace) -> int:
    """submit a sweep to a Ray cluster, to Slurm or to KubeRay"""
    from sweeper.launch.submit import launch

    return launch(_spec(arguments), arguments.on, _folder(arguments), arguments.address, arguments.dry_run)


def fetch(arguments: Namespace) -> None:
    """download every weight file that a spec needs, so that it runs without a network"""
    from sweeper.launch.submit import fetch

    for path in fetch(_spec(arguments)):
        print(path)


def sync(arguments: Namespace) -> int:
    """upload the trials that W&B does not have yet"""
    from sweeper.results.tracking import sync

    return sync(_spec(arguments).wandb, _folder(arguments))


def dashboard(arguments: Namespace) -> None:
    """save a W&B workspace with a sweep's panels"""
    from sweeper.results.dashboard import save_dashboard

    print(save_dashboard(_status(arguments), _spec(arguments).wandb))
