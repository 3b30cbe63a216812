import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

os.environ["WANDB_MODE"] = "offline"
with suppress(ImportError):  # The GPU tests also run where hypothesis is not installed.
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")


def pytest_configure():
    """Each of several workers keeps to a core of its own, where threads would only get in each other's way."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need the same costly fixture go to the same worker."""
    for item in items:
        costly = [name for name in ("confirmed", "swept", "unbroken", "reference") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(costly[0] if costly else item.module.__name__))
    # The longest test goes first, so that no worker is left alone with it at the end.
    items.sort(key=lambda item: "the_demo" not in item.name)


def unavailable(reason):
    """A user's clone may lack what a test needs. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference answers and real videos."""
    folder = Path(os.environ.get("CRISP_SHARED", Path(__file__).parents[2] / "shared")).resolve()
    if not (folder / "golden").is_dir():
        unavailable(f"CRISP_SHARED: no reference data in {folder}")
    return folder


@pytest.fixture(scope="session")
def isolated():
    """The start of a command that runs in a network with nothing but loopback."""
    prefix = [
        "unshare",
        "--net",
        *["--map-root-user"] * bool(os.geteuid()),
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        unavailable("cannot make a network namespace with unshare and ip")
    return prefix


@pytest.fixture(scope="session")
def strace():
    return shutil.which("strace") or unavailable("strace is not installed")


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """A folder whose `shared` holds a base that has really learned, for `micro(LEARNING)`."""
    from tests.helpers import LEARNING, micro, run_pack

    # Workers share the folder, as packs do, so only the first one trains.
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "learned"
    (trial,) = run_pack([micro(LEARNING)], root)
    assert all(record["map_new"] > 10 for record in trial.records)
    return root


@pytest.fixture
def refused(capsys):
    """Runs the command line, expects a refusal in one message, and returns that."""
    from sweeper.cli import main

    def run(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 2
        message = capsys.readouterr().err
        assert message.count("\n") == 1, message
        return message

    return run


@pytest.fixture
def family(tmp_path):
    from tests.processes import Family

    own = Family(tmp_path)
    yield own
    own.end()


@pytest.fixture
def sandbox(tmp_path):
    """A family whose processes share a network with nothing but loopback, and mounts of their own."""
    from tests.processes import Family, until

    if os.geteuid() or not shutil.which("nsenter"):
        unavailable("needs root, for network and mount namespaces")
    own = Family(tmp_path)
    holder = own.start("unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo ready && exec sleep 3600")
    until(lambda: "ready" in holder.log.read_text(), watching=holder)
    own.prefix = ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={tmp_path}"]
    own.root = Path(f"/proc/{holder.pid}/root")
    yield own
    own.end()


@pytest.fixture(scope="session")
def confirmed(learned, tmp_path_factory):
    """A sweep of two studies whose baseline barely trains, on files with awkward class names, after `confirm`."""
    from tests.helpers import LEARNING, crisp_sweep, spec_file, status_of, write_videos

    folder = tmp_path_factory.mktemp("confirmed")
    document, data = write_videos(folder, videos=120)
    for category, name in zip(document["categories"], ("<b>", "=1+1", "$x_ & é$", "plain"), strict=True):
        category |= {"name": name, "id": category["id"] * 10}
    for track in document["annotations"]:
        track["category_id"] *= 10
    (folder / "train.json").write_text(json.dumps(document))
    settings = {
        "data": data | {"split.test": 0.2},
        "incremental.lr": 1e-7,
        "search": {"incremental.lr": {"low": 1e-3, "high": 1e-2, "log": True}},
        "compare": {"incremental.prompts": [True, False]},
        "sweep": {"trials": 4, "reuse": [learned]},
    }
    crisp_sweep("run", spec_file(folder / "spec.yaml", LEARNING, settings), "--out", folder / "out")
    assert not any("test" in step for trial in status_of(folder / "out")["trials"] for step in trial["steps"])
    crisp_sweep("confirm", folder / "out", "--top", "2", "--seeds", "4")
    return folder / "out"
