"""The command line's grammar, and how a command ends."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from crisp.errors import InputError, printable
from sweeper import commands
from sweeper.stopping import STOPPED

_TARGETS = ("ray", "slurm", "kuberay")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="crisp-sweep", description="Tune continual video instance segmentation.")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(action: Callable[[Namespace], int | None]) -> ArgumentParser:
        own = choices.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        own.set_defaults(action=action)
        return own

    run, plan, status, report = map(command, (commands.run, commands.plan, commands.status, commands.report))
    confirm, table, export, train = map(command, (commands.confirm, commands.table, commands.export, commands.train))
    predict, score, launch, fetch = map(command, (commands.predict, commands.score, commands.launch, commands.fetch))
    sync, dashboard = map(command, (commands.sync, commands.dashboard))
    _init_options(command(commands.init))
    _generate_options(command(commands.generate))
    command(commands.schema)

    for own in (run, plan, train, launch, fetch):
        own.add_argument(
            "spec", metavar="CONFIG" if own is train else "SPEC", help="a YAML file, or a name such as demo"
        )
    for own in (status, report, confirm, export, sync, dashboard):
        own.add_argument("folder", type=_path, metavar="DIR", help="the --out of a run")
    for own in (run, train, launch):
        own.add_argument(
            "--out", dest="folder", type=_path, required=True, metavar="DIR", help="the folder for all results"
        )
    for own in (run, plan, train, launch, fetch, confirm, export, predict, sync, dashboard):
        own.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    for own in (run, confirm, launch):
        own.add_argument("--address", metavar="A", help="a Ray cluster to join; with --on ray, its dashboard")
    for own in (confirm, launch):
        own.add_argument("--on", choices=_TARGETS, required=own is launch, help="where to submit it")
        own.add_argument("--dry-run", action="store_true", help="print what would be submitted, and do nothing")
    formats = status.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print every trial and step as CSV")
    for holder in (formats, confirm, train, score):
        holder.add_argument("--json", action="store_true", help="print JSON")

    plan.add_argument("--measure", action="store_true", help="time a few iterations; estimate hours, memory and disk")
    confirm.add_argument("--top", type=int, default=3, help="leaders to rerun (%(default)s)")
    confirm.add_argument("--seeds", type=int, default=5, help="reruns of each (%(default)s)")
    confirm.add_argument(
        "--vary", choices=("steps", "bases", "orders"), default="steps", help="what is fresh (%(default)s)"
    )
    confirm.add_argument("--level", type=float, default=0.95, help="of the confidence interval (%(default)s)")
    table.add_argument("folders", type=_path, nargs="+", metavar="DIR", help="the --out of one or more runs")
    table.add_argument("--format", choices=("markdown", "latex", "csv"), default="markdown")
    table.add_argument("--kind", choices=("methods", "steps", "ablation"), default="methods")
    table.add_argument("--metric", default="map", help="the metric to show (%(default)s)")
    table.add_argument("--pdf", type=_path, metavar="FILE", help="also save the metric's curves")
    export.add_argument("--to", type=_path, required=True, metavar="OUT", help="a new or empty folder")
    export.add_argument("--study", metavar="NAME", help="which study's best, if there are several")
    export.add_argument("--spec", help="if DIR is a checkpoint file that was trained elsewhere: its model and classes")
    export.add_argument("--detectron2", action="store_true", help="also write detectron2.yaml and model.pth")
    one = export.add_mutually_exclusive_group()
    one.add_argument("--trial", type=int, metavar="ID", help="this trial instead of the best")
    one.add_argument("--max-forgetting", type=float, metavar="POINTS", help="the best that forgets no more than this")
    train.add_argument("--from", dest="start", type=_path, metavar="OUT", help="an export to teach one further step")
    predict.add_argument("model", type=_path, metavar="MODEL", help="an export")
    predict.add_argument("input", type=_path, metavar="INPUT", help="a video, a folder of frames or a YouTube-VIS file")
    predict.add_argument("--out", type=_path, required=True, metavar="FILE", help="the results, as JSON")
    predict.add_argument("--frames", type=_path, metavar="DIR", help="where a YouTube-VIS file's frames are")
    predict.add_argument(
        "--draw", type=_path, metavar="PATH", help="draw the tracks: an .mp4 file, or a folder for many"
    )
    score.add_argument("annotations", type=_path, metavar="GT", help="the labelled YouTube-VIS file")
    score.add_argument("predictions", type=_path, metavar="PREDICTIONS", help="the results for its videos")
    score.add_argument("--categories", type=_path, metavar="FILE", help="the classes, if GT has none")
    return parser


def _init_options(init: ArgumentParser) -> None:
    init.add_argument("file", type=_path, nargs="?", default=Path("spec.yaml"), help="the spec to write (%(default)s)")
    source = init.add_mutually_exclusive_group()
    source.add_argument("--train", type=_path, metavar="FILE", help="your annotations")
    source.add_argument("--dataset", metavar="NAME", help="or a data set of detectron2's catalog")
    init.add_argument("--frames", type=_path, metavar="DIR", help="where the annotations' frame names start from")
    init.add_argument("--categories", type=_path, metavar="FILE", help="the classes, if the annotations have none")
    init.add_argument("--extends", default="r50", metavar="SPEC", help="model and schedule (%(default)s)")
    init.add_argument("--config-file", type=_path, metavar="FILE", help="a Mask2Former config to take the model from")
    init.add_argument("--weights", type=_path, metavar="FILE", help="a checkpoint to start from")
    init.add_argument("--plugin", type=_path, action="append", default=[], metavar="FILE", help="Python to run first")


def _generate_options(generate: ArgumentParser) -> None:
    generate.add_argument("kind", choices=("track", "swap"), help="with `swap`, objects exchange their curves")
    generate.add_argument("--out", type=_path, required=True, metavar="DIR", help="gets KIND.json and KIND/")
    generate.add_argument("--videos", type=int, default=500, help="(%(default)s)")
    generate.add_argument("--length", type=int, default=36, help="frames of each (%(default)s)")
    generate.add_argument("--sides", type=int, nargs="+", default=[600, 700, 800, 900], help="heights and widths")
    generate.add_argument("--cutouts", type=_path, metavar="FILE", help="a COCO file; without it, coloured polygons")
    generate.add_argument("--frames", type=_path, metavar="DIR", help="the images of that file")
    generate.add_argument("--classes", nargs="+", default=[], metavar="NAME[=NEW]", help="which of its classes to draw")
    generate.add_argument("--shapes", type=int, default=8, help="classes of polygons (%(default)s)")
    generate.add_argument("--backgrounds", type=_path, metavar="DIR", help="pictures; without them, blotches")
    generate.add_argument("--seed", type=int, default=0, help="(%(default)s)")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.action(arguments) or 0
    except InputError as error:
        print(f"crisp-sweep: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # As after `| head`.
        sys.stdout = None
        return 141
    except OSError as error:
        print(f"crisp-sweep: {error}. Once that is mended, the same command goes on.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(STOPPED, file=sys.stderr)
        return 130
