PYTHON ?= python3
BIN := .venv/bin
PEERS := $(CURDIR)/.venv/peers

.PHONY: demo test soak lint bench bytecode

demo: .venv/installed
	$(BIN)/poolmgr demo

test: lint bytecode
	$(BIN)/pytest -q -n 4 --dist worksteal

soak: .venv/installed-dev bytecode
	$(BIN)/pytest -q -s -m soak

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench $(PEERS) bytecode
	PATH="$(PEERS)/usr/bin:$(PEERS)/usr/sbin:$$PATH" LD_LIBRARY_PATH="$$(echo $(PEERS)/usr/lib/*-linux-gnu)" \
		$(BIN)/python -m bench $(ARGS)

# Unpacked, not installed: that needs no root and starts no system service. Elsewhere than Debian, use PATH.
$(PEERS): | $(BIN)/python
	mkdir -p $@
	-cd $@ && apt-get download redis-server redis-tools libjemalloc2 liblzf1 libatomic1 nats-server \
		&& for package in *.deb; do dpkg -x $$package .; done || rm -rf $@

# For the test of the metrics. Package lists of its own need no root. Newer Debians package it by itself.
$(BIN)/promtool: | $(BIN)/python
	work=$$(mktemp -d) && trap 'rm -rf $$work' EXIT && cd $$work && mkdir partial \
		&& apt="apt-get -qq -o Dir::State::Lists=$$work -o Dir::Cache=$$work -o APT::Sandbox::User=$$(id -un)" \
		&& $$apt update && { $$apt download promtool 2>/dev/null || $$apt download prometheus; } \
		&& dpkg -x *.deb . && mv usr/bin/promtool "$(CURDIR)/$@"

# As an installed copy has. Under PYTHONDONTWRITEBYTECODE, every process would compile the source afresh.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q poolmgr ubb bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@ .venv/installed
