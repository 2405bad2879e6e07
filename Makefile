# Each target first makes .venv, with only what that target needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo install install-suite test lint

demo: install
	$(BIN)/xlapatch demo

install: $(VENV)/.installed

install-suite: $(VENV)/.installed-suite

test: lint
	$(BIN)/pytest -n auto --dist worksteal --cov --cov-report=term:skip-covered

lint: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" ci/lint.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-suite: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[suite]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed $(VENV)/.installed-suite
