# `make demo` and `make test` each create the environment that they need, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadgroup
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Many images set this. Each process that a test starts would then compile all of keyfold again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint env java pins

demo: .venv/demo-installed
	$(BIN)/python conf/demo/flights.py data/flights
	$(BIN)/keyfold run conf/demo/flights.yaml
	$(BIN)/python scripts/replay.py conf/demo/flights.yaml data/flights/test.parquet

test: java lint
	$(PYTEST) -m "not slow"

test-all: java lint
	$(PYTEST)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

env: .venv/all-installed

java:
	@command -v "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" >/dev/null || \
	  { echo "Spark needs Java 17 or later, and none was found. Install it, or set JAVA_HOME." >&2; exit 2; }

# Records the versions in the environment as the ones to install.
pins:
	$(BIN)/python -m pip list --format=freeze --exclude keyfold > constraints.txt

.venv/created:
	$(PYTHON) -m venv .venv
	$(INSTALL) pip
	@touch $@

.venv/demo-installed: pyproject.toml constraints.txt | .venv/created
	$(INSTALL) --editable . --group demo
	@touch $@

.venv/all-installed: pyproject.toml constraints.txt | .venv/created
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@
