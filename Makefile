PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test soak lint bench

demo: .venv/installed
	$(BIN)/poolmgr demo

test: lint
	$(BIN)/pytest -q -n 3

soak: .venv/installed-dev
	$(BIN)/pytest -q -s -m soak

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
