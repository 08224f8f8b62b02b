PYTHON ?= python3
BIN := .venv/bin
PEERS := $(CURDIR)/.venv/peers

.PHONY: demo test soak lint bench bytecode programs

demo: .venv/installed
	$(BIN)/poolmgr demo

test: lint bytecode programs
	$(BIN)/pytest -q -n 4 --dist worksteal

soak: .venv/installed-dev bytecode programs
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

# PostgreSQL, Chromium, nginx, promtool and nats-server, if this machine lacks them.
programs: .venv/installed-dev
	@.ci/fetch programs

# As an installed copy has. Under PYTHONDONTWRITEBYTECODE, every process would compile the source afresh.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q poolmgr ubb bench

$(BIN)/python:
	$(PYTHON) -m venv --without-pip .venv

$(BIN)/pip: | $(BIN)/python
	$(PYTHON) -m venv .venv >/dev/null 2>&1 || .ci/fetch pip

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@ .venv/installed
