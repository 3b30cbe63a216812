PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench bench-all

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/crisp-sweep run demo --out runs/demo

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m benchmarks throughput overhead scoring scaling

bench-all: bench
	$(BIN)/python -m benchmarks memory quality device
