"""The manual's commands and specs, and its generated parts."""

import json
import re
import shlex
import shutil

import jsonschema
import pytest
from ruamel.yaml import YAML

from sweeper import cli
from sweeper.spec.reading import BUNDLED, read_spec
from sweeper.spec.reference import json_schema, tables
from tests.helpers import MICRO, crisp_sweep, succeeds, write_videos
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The commands are the manual's own, but for a smaller model and budget.
SMALLER = {"model": MICRO["model"], "text_encoder": None, "pretrain.iterations": 0, "base.iterations": 2}
SMALLER |= {"incremental.iterations_per_class": 1, "sweep.trials": 3, "clips.batch": 2, "resources.cpus": 1}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page, language):
    lines = [shlex.split(line, comments=True) for block in blocks(page, language) for line in block.splitlines()]
    return [line for line in lines if line]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(line):
    assert line[0] == "crisp-sweep"
    sets = [f"--set={key}={json.dumps(value)}" for key, value in SMALLER.items()]
    sets = sets if line[1] in ("run", "plan", "train", "fetch") else []
    # Ray gets a process of its own.
    (crisp_sweep if line[1] in ("run", "confirm") else succeeds)(*line[1:], *sets)


@pytest.mark.parametrize(
    "name", ["data", "spec", "clusters", "results", "architecture", pytest.param("methods", marks=pytest.mark.slow)]
)
def test_a_pages_commands_run(name, scratch):
    page = ROOT / "docs" / f"{name}.md"
    if name == "results":
        (demo,) = re.findall(r"^demo:.*\n\t\S*/(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
        run(shlex.split(demo))
    if name == "spec":
        document, _ = write_videos(scratch / "ytvis", videos=150, frames=1)
        (scratch / "ytvis" / "frames").rename(scratch / "ytvis" / "JPEGImages")
        document["categories"] = [{"id": number, "name": f"class {number}"} for number in range(40)]
        document["annotations"] = [own | {"category_id": own["id"] % 40} for own in document["annotations"]]
        (scratch / "ytvis" / "train.json").write_text(json.dumps(document))
    assert commands(page, "sh")
    for line in commands(page, "sh"):
        run(line)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_other_commands_parse_and_its_specs_and_links_are_right(page, scratch):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for program, *arguments in commands(page, "console") + commands(page, "sh"):
        if program == "make":
            assert arguments[0] in targets
        elif program == "crisp-sweep":
            cli._parser().parse_args(arguments)
    for text in blocks(page, "yaml"):
        (scratch / "spec.yaml").write_text(text)
        read_spec("spec.yaml")
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()


def test_the_generated_parts_are_current():
    page = (ROOT / "docs" / "spec.md").read_text()
    assert page.endswith("-->\n" + tables()), "run `make docs`"
    assert all(f"`{name}`" in page for name in BUNDLED)
    stored = json.loads((ROOT / "docs" / "spec.schema.json").read_text())
    assert stored == json.loads(json_schema()), "run `make docs`"


def test_the_schema_takes_every_bundled_spec_and_no_misspelt_key():
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    for path in (*BUNDLED.values(), *ROOT.glob("examples/*.yaml")):
        validator.validate(YAML(typ="safe").load(path))
    assert not any(map(validator.is_valid, ({"incremental": {"lrr": 1}}, {"base": {"lr": -1}}, {"precision": "half"})))
