PYTHON ?= python3
GPU_PYTHON_VERSION ?= 3.12
BIN := .venv/bin
PIP := $(BIN)/pip install --constraint constraints.txt --editable
# As requires-python. Checked first, or a .venv of the wrong Python would stay behind.
CHECK_PYTHON := import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Voltfold needs Python 3.11 to 3.14. Name one, as in: make serve PYTHON=python3.14")

.PHONY: serve install test lint bench-install cuda-install gpu gpu-wheels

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

# These two need no .venv: a GPU machine brings its own torch, and may have no network.
gpu:
	@$(PYTHON) -c '$(CHECK_PYTHON)'
	$(PYTHON) -m benchmarks.gpu_machine

gpu-wheels:
	$(PYTHON) -m benchmarks.gpu_machine --wheels-for $(GPU_PYTHON_VERSION)

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || { $(PYTHON) -c '$(CHECK_PYTHON)' && $(PYTHON) -m venv .venv; }
	$(PIP) '.[test]'
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) '.[$*]'
	touch $@
