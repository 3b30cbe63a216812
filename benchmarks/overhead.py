"""What the sweeper itself costs: trials of a trivial model with offline W&B, and the quick commands."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.commands import TRIVIAL, command, least_seconds, row, seconds_of, sweep

SEARCH = {"search": {"incremental.lr": {"low": 1e-4, "high": 1e-2, "log": True}, "incremental.loss.ic": [1, 2, 3]}}


def best_of_three(*arguments: object) -> float:
    line = [sys.executable, "-m", "sweeper", *map(str, arguments)]
    return least_seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def main(scratch: Path) -> None:
    row("Trials", "Share", "Seconds", "Per trial", "Of that outside packs", "Driver GB", "Largest process GB")
    for count, share in ((250, "auto"), (1000, "auto"), (100, 1)):
        settings = {"sweep": {"trials": count, "share": share, "pruner": "none"}}
        timed, trials = sweep(scratch / str(count), TRIVIAL, SEARCH, settings)
        assert len(list((scratch / str(count) / "wandb").glob("offline-run-*"))) == len(trials) == count
        outside = (timed.seconds - seconds_of(trials)) / count
        row(count, share, timed.seconds, timed.seconds / count, outside, timed.own_peak / 1e9, timed.peak / 1e9)
    print()
    row("--help", best_of_three("--help"))
    row("status of 1,000 trials", best_of_three("status", scratch / "1000"))
    row("status --json of 1,000 trials", best_of_three("status", scratch / "1000", "--json"))
    row("report of 1,000 trials", command("report", scratch / "1000").seconds)
    if chromium := shutil.which("chromium"):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
            )
            page, began = browser.new_page(offline=True), time.perf_counter()
            page.goto((scratch / "1000" / "report.html").as_uri())
            opened = time.perf_counter()
            page.get_by_role("button", name="lr").click()
            page.evaluate("document.body.offsetHeight")
            row("opening it, and sorting its table", opened - began, time.perf_counter() - opened)
