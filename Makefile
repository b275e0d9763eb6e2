# The system's interpreter comes first: the unprivileged test user can read it.
PYTHON ?= $(shell scripts/find-python)
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: setup run man lint check test test-setup test-agents test-version-control test-forge test-kernels bench fuzz

setup: .venv/.product

.venv/.product: pyproject.toml constraints.txt
	scripts/system-packages run
	$(PYTHON) -m venv .venv
	$(PIP) install -c constraints.txt -e .
	touch $@

.venv/.tests: .venv/.product scripts/system-packages
	scripts/system-packages test
	$(PIP) install -c constraints.txt -e '.[test,otel]'
	touch $@

.venv/.fuzz: .venv/.product
	$(PIP) install -c constraints.txt -e '.[fuzz]'
	touch $@

test-setup: test-agents test-version-control test-forge

test-agents: .venv/.tests
	$(BIN)/python -m tests.support.install_agents

test-version-control: test-agents
	$(BIN)/python -m tests.support.version_control

test-forge: test-version-control
	$(BIN)/python -m tests.support.forge_tools
	$(BIN)/python -m tests.support.old_bubblewrap
	$(BIN)/python -m tests.support.browser

run: setup
ifdef CMD
	cd '$(or $(PROJECT),.)' && { '$(CURDIR)/$(BIN)/sandbox' run $(CMD); status=$$?; \
		[ $$status = 125 ] || '$(CURDIR)/$(BIN)/sandbox' report; exit $$status; }
else
	scripts/demo '$(CURDIR)/$(BIN)/sandbox'
endif

man: setup
	$(BIN)/python -m sandbox.cli.man_page > man/sandbox.1

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --cache-dir .cache/imports

check: lint
	scripts/run-tests --once -m quick $(TESTS)

test: .venv/.tests
	$(MAKE) --no-print-directory --jobs 3 lint test-setup
	scripts/run-tests $(TESTS)

test-kernels: setup
	scripts/test-kernels $(KERNELS)

bench: test-agents
	scripts/system-packages bench
	$(BIN)/python -m bench $(BENCH)

# FUZZ is the seconds for each target, then the targets if not all: make fuzz FUZZ='300 dns relay'
fuzz: .venv/.fuzz
	$(BIN)/python -m fuzz $(FUZZ)
