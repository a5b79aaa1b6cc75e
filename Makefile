# Each target sets up what it needs in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := -m pytest --numprocesses 2 --dist worksteal

.PHONY: run test test-all test-oldest lint format docs reference benchmark gpu-check figures

run: .venv/installed
	$(BIN)/rlpipe run experiments/pong.yaml
	$(BIN)/rlpipe plot results/pong

test: .venv/installed-dev
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: .venv/installed-dev
	$(BIN)/python -m compileall -q rlpipe preprocessors
	$(BIN)/python $(PYTEST)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/installed-dev
	$(BIN)/mkdocs build

reference: .venv/installed-dev
	$(BIN)/python docs/write_reference.py

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py

gpu-check: .venv/installed
	$(BIN)/rlpipe gpu-check

figures: .venv/installed
	$(BIN)/python benchmarks/score_tables.py
	$(BIN)/python benchmarks/figures.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

# Each `name>=version` of setup.cfg becomes `name==version`.
.venv-oldest/installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	grep -Eo '[a-z][a-z.-]+>=[0-9.]+' setup.cfg | sed 's/>=/==/' >.venv-oldest/constraints.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/constraints.txt --editable '.[dev]'
	touch $@
