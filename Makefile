# Each target first makes .venv, with only what that target needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
IS_NEW_ENOUGH = import sys; sys.exit(sys.version_info < (3, 11))

.PHONY: demo install install-suite test lint

demo: install
	$(BIN)/xlapatch demo

install: $(VENV)/.installed

install-suite: $(VENV)/.installed-suite

test: lint
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" ci/lint.sh

# An environment that is there is kept, unless its Python is too old or cannot get pip. Then only its links are replaced.
$(VENV)/.usable:
	@{ $(BIN)/python -c '$(IS_NEW_ENOUGH)' && $(BIN)/python -m ensurepip; } >/dev/null 2>&1 || { \
	  $(PYTHON) -c '$(IS_NEW_ENOUGH)' || { \
	    echo "xlapatch needs Python 3.11 or later, and $(PYTHON) is not that. Name another: make PYTHON=python3.13" >&2; \
	    exit 1; }; \
	  rm -f $(BIN)/python $(BIN)/python3 && $(PYTHON) -m venv $(VENV); }
	@touch $@

$(VENV)/.installed: pyproject.toml | $(VENV)/.usable
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-suite: pyproject.toml | $(VENV)/.usable
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[suite]'
	touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/.usable
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed $(VENV)/.installed-suite
