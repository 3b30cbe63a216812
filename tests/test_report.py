"""The report in a real browser, and the tables."""

import csv
import io
import shutil
from statistics import fmean, stdev

import pytest
from playwright.sync_api import sync_playwright

from sweeper.cli import main
from sweeper.folder import Folder
from sweeper.results.paper import Table
from tests.conftest import unavailable
from tests.helpers import status_of
from tests.test_search import LR, play, start


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser") or unavailable("Chromium is not installed")
        # No name resolves, so the browser's own background requests go nowhere.
        own = playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        yield own
        own.close()


def opened(browser, folder, width=1400):
    assert main(["report", str(folder)]) == 0
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    page.trouble = []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or page.trouble.append(request.url))
    page.on("pageerror", page.trouble.append)
    page.on("console", lambda message: page.trouble.append(message.text))
    page.goto((folder / "report.html").as_uri())
    return page


def column(page, name):
    place = page.locator("#trials th").all_inner_texts().index(name)
    return page.locator(f"#trials td:nth-child({place + 1})").all_inner_texts()


def test_the_page(browser, confirmed, tmp_path):
    out = shutil.copytree(confirmed, tmp_path / "<i>out")
    page, status = opened(browser, out), status_of(confirmed)
    assert page.inner_text("body").startswith(status["confirmation"]["studies"][0]["verdict"])
    assert "Sweep <i>out" in page.inner_text("h1")
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for part in (
        "against forgetting",
        "mAP by step",
        "AR1 by step",
        "by class and step",
        "Slice",
        "t-SNE",
        "Correlation",
    ):
        assert captions.count(part) == 2
    assert page.locator(".strip img").count() == 2 * 2 * 4
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    heat_map = page.get_by_alt_text("AP by class and step").first.get_attribute("src")
    texts = page.evaluate(
        "src => [...new DOMParser().parseFromString(new TextDecoder().decode(Uint8Array.from(atob(src.split(',')[1]),"
        "c => c.charCodeAt(0))), 'image/svg+xml').querySelectorAll('text')].map(text => text.textContent)",
        heat_map,
    )
    assert {"<b>", "=1+1", "$x_ & é$"} < set(texts)
    for descending in (True, False):
        page.get_by_role("button", name="lr").click()
        rates = sorted((trial["params"]["incremental.lr"] for trial in status["trials"]), reverse=descending)
        assert list(map(float, column(page, "lr"))) == pytest.approx(rates, rel=1e-3)
    for width in (1400, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.trouble == []


def test_a_sweep_in_its_first_step(browser, tmp_path):
    coordinator = start(tmp_path, {"search": LR, "sweep": {"trials": 16, "rounds": 1}})
    play(coordinator, coordinator.next_job(1), steps=1)
    with Folder(tmp_path).claimed():
        Folder(tmp_path).mark("running")
        page = opened(browser, tmp_path)
    assert page.inner_text("body").startswith("No trial is complete yet.")
    assert "running, 0 of 16" in page.inner_text("h1")
    assert set(column(page, "map")) == {"-"}


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_csv_has_every_trial_and_step(confirmed, capsys):
    rows = list(csv.DictReader(io.StringIO(printed(capsys, "status", confirmed, "--csv"))))
    steps = [(trial["id"], step) for trial in status_of(confirmed)["trials"] for step in trial["steps"]]
    assert [(int(row["trial"]), float(row["map"])) for row in rows] == [(number, step["map"]) for number, step in steps]
    assert [float(row["ap/=1+1"]) for row in rows] == [step["per_class"]["=1+1"] for _, step in steps]


def test_tables_have_mean_and_spread_over_the_reruns(confirmed, capsys, tmp_path):
    status = status_of(confirmed)
    verdict, reruns = status["confirmation"]["studies"][0], {trial["id"]: trial["steps"] for trial in status["reruns"]}
    runs = [[step["test"]["map"] for step in reruns[own]] for own in verdict["reruns"][str(verdict["winner"])]]
    first, final = ([run[step] for run in runs] for step in (0, -1))
    row = next(csv.DictReader(io.StringIO(printed(capsys, "table", confirmed, "--format", "csv"))))
    figures = [float(row[name]) for name in ("2-1 step-0 mAP", "2-1 mAP", "2-1 mAP sd")]
    assert figures == pytest.approx([fmean(first), fmean(final), stdev(final)])
    steps = printed(capsys, "table", confirmed, "--kind", "steps", "--pdf", tmp_path / "curves.pdf")
    assert f"| {fmean(final):.2f} ± {stdev(final):.2f} | test, 4 seeds |" in steps
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    latex = printed(capsys, "table", confirmed, confirmed, "--kind", "ablation", "--format", "latex").splitlines()
    assert [line.count(r"$\surd$") for line in latex if line.startswith("CRISP")] == [4, 3, 4, 3]
    assert "".join(latex).isascii()


def test_text_stays_text_in_every_format():
    table = Table(["name", "x"], [["=1+1 <b>|a_b & 5%\\", (-1.0, None)]])
    assert table.render("csv").splitlines()[1] == "'=1+1 <b>|a_b & 5%\\,-1.0,"
    assert r"| =1+1 \<b\>\|a\_b \& 5%\\ | -1.00 |" in table.render("markdown")
    assert r"=1+1 \textless{}b\textgreater{}\textbar{}a\_b \& 5\%\textbackslash{} & -1.00 \\" in table.render("latex")
