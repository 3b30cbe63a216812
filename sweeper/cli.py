"""The command line. Each command imports what it needs, so that `--help` and `status` answer at once."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crisp.errors import InputError

if TYPE_CHECKING:
    from sweeper.spec.models import Spec


def _spec(arguments: argparse.Namespace) -> "Spec":
    from sweeper.spec.reading import read_spec

    return read_spec(arguments.spec, arguments.set)


def _run(arguments: argparse.Namespace) -> int:
    spec = _spec(arguments)
    from sweeper.run import run

    return run(spec, arguments.out, arguments.address)


def _plan(arguments: argparse.Namespace) -> int:
    spec = _spec(arguments)
    from sweeper.plan import plan

    plan(spec, arguments.measure)
    return 0


def _status(arguments: argparse.Namespace) -> int:
    from sweeper.folder import Folder
    from sweeper.results.status import Status

    status = Status(Folder(arguments.folder))
    if arguments.json:
        print(json.dumps(status.as_json()))
    else:
        status.show()
    return 0


def _train(arguments: argparse.Namespace) -> int:
    spec = _spec(arguments)
    from sweeper.train import train

    return train(spec.config, arguments.out, arguments.json, "cpu" if spec.resources.gpus == 0 else None)


def _score(arguments: argparse.Namespace) -> int:
    from crisp.evaluation.results import score_results
    from sweeper.results.tables import points, print_table

    scores = score_results(arguments.annotations, arguments.predictions)
    if arguments.json:
        print(json.dumps(scores))
    else:
        for header, values in ((["class", "AP"], scores.pop("per_class")), (["metric", "points"], scores)):
            print_table(header, [(name, points(value)) for name, value in values.items()])
            print()
    return 0


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="crisp-sweep", description="Tune continual video instance segmentation.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(action: Callable[[argparse.Namespace], int], summary: str, spec: str = "") -> argparse.ArgumentParser:
        own = commands.add_parser(action.__name__[1:], help=summary, description=summary)
        own.set_defaults(action=action)
        if spec:
            own.add_argument("spec", metavar=spec, help="a YAML file, or a bundled name such as demo")
            own.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
        return own

    run = command(_run, "run a sweep; the same command resumes or extends it", "SPEC")
    plan = command(_plan, "check a spec without training, and show what a run would do", "SPEC")
    status = command(_status, "show a sweep's progress and leaders")
    train = command(_train, "train one sequence, without Ray", "CONFIG")
    score = command(_score, "score a YouTube-VIS results file")
    for own in (run, train):
        own.add_argument("--out", type=_path, required=True, metavar="DIR", help="the folder for all results")
    for own in (status, train, score):
        own.add_argument("--json", action="store_true", help="print JSON")
    run.add_argument("--address", metavar="A", help="join this Ray cluster instead of starting a private one")
    plan.add_argument("--measure", action="store_true", help="time a few iterations; estimate hours, memory and disk")
    status.add_argument("folder", type=_path, metavar="DIR", help="the --out of a run")
    score.add_argument("annotations", type=_path, metavar="GT", help="the labelled YouTube-VIS file")
    score.add_argument("predictions", type=_path, metavar="PREDICTIONS", help="the results for its videos")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.action(arguments)
    except InputError as error:
        print(f"crisp-sweep: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"crisp-sweep: {error}. Once that is mended, the same command goes on.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
