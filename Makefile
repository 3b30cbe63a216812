PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
OLDEST := build/oldest
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install demo test test-all test-detectron2 detectron2 lint docs bench bench-all

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/crisp-sweep run demo --out runs/demo

test: install
	$(PYTEST) -m "not slow"

test-all: install
	$(PYTEST)

detectron2:
	$(CONDA) env create --yes --quiet --prefix ./.conda --file environment.yml
	.conda/bin/python -m pip install --quiet --editable .

# The real detectron2, with every dependency held at its lower bound.
$(OLDEST)/installed: pyproject.toml environment.yml
	rm -rf $(OLDEST)
	$(CONDA) env create --yes --quiet --prefix ./$(OLDEST) --file environment.yml
	sed -nE 's/^    "([a-z0-9_.-]+)(\[.*\])?>=([0-9.]+)",$$/\1==\3/p' pyproject.toml > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --constraint $(OLDEST)/bounds.txt --editable . hypothesis pytest psutil
	touch $@

test-detectron2: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest tests/detectron2_cases.py tests/test_golden_model.py tests/test_formats.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	{ sed '/^<!-- make docs/q' docs/spec.md && $(BIN)/python -m sweeper.spec.reference; } > docs/spec.new
	mv docs/spec.new docs/spec.md
	$(BIN)/crisp-sweep schema > docs/spec.schema.json

bench: install
	$(BIN)/python -m benchmarks throughput overhead scoring scaling

bench-all: bench
	$(BIN)/python -m benchmarks memory quality search profile device systems
