PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint benchmark-tools

demo: .venv/run
	$(BIN)/fpstream demo $(ARGS)

test: .venv/dev .venv/compiled
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark-tools: .venv/dev
	$(PIP) --editable '.[benchmarks]'

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(PIP) --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/run

# Numba notices a change to a cached function's own file, but not to the files that it calls into.
.venv/compiled: .venv/dev $(shell find fpstream -name '*.py')
	@find fpstream -name '*.nb[ic]' -delete
	$(BIN)/python -c 'from fpstream.model.site import Array; from fpstream.service.warmup import warm_up; warm_up({Array("ula", 2)})'
	@touch $@
