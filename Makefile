PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal -p no:randomly

.PHONY: demo test test-long test-shaken lint benchmark-tools

demo: .venv/run
	$(BIN)/fpstream demo $(ARGS)

test: .venv/dev .venv/compiled
	$(PYTEST) -m 'not long' $(ARGS)

# The tests that take long. Then those of the core again, compiled afresh with every index checked.
test-long: .venv/dev .venv/compiled .venv/home-assistant/installed
	$(PYTEST) -m long $(ARGS)
	rm -rf .venv/checked
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/checked $(PYTEST) -m 'not long' --ignore tests/integration

# Ten times, each in another order and with other random draws, beside a busy core.
test-shaken: .venv/dev .venv/compiled
	timeout 2h $(BIN)/python -c 'while True: pass' & trap "kill $$!" EXIT; trap 'exit 1' INT TERM; \
	for n in 1 2 3 4 5 6 7 8 9 10; do \
	  $(BIN)/pytest --numprocesses 2 --dist worksteal -q --randomly-seed $$n --redraw $$n -m 'not long' $(ARGS) || failed=1; \
	done; exit $${failed:-0}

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

# Home Assistant needs Python 3.14, which micromamba fetches where there is none.
.venv/home-assistant/installed: tests/integration/home-assistant.txt | .venv/pyvenv.cfg
	python3.14 -m venv $(@D) 2>/dev/null || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.14 pip
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# Numba notices a change to a cached function's own file, but not to the files that it calls into.
.venv/compiled: .venv/dev $(shell find fpstream -name '*.py')
	@find fpstream -name '*.nb[ic]' -delete
	$(BIN)/python tests/compile_all.py
	@touch $@
