PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: serve install test lint bench-install cuda-install

serve: install
	$(BIN)/voltfold serve

install: .venv/installed

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-install: .venv/installed-bench

cuda-install: .venv/installed-cuda

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) '.[test]'
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) '.[$*]'
	touch $@
