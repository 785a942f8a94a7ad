PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint benchmark

demo: .venv/installed
	$(BIN)/oat-na demo --force

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	@# On every core, unlike pip. Some packages ship sources that do not compile.
	-$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib
	touch $@
