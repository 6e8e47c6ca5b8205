PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock
BENCHMARKS ?= steps long_task slow_tools approval waiting idle growth workers trail_cost outside hook console kill_switch batches
# With every test that runs `agentops up`, `make test` would take over ten minutes on two slow cores.
ALWAYS_RUN := tests/e2e/test_browser.py
# The longest files go first, or one core would idle at the end.
LONGEST := tests/e2e/test_demo.py tests/stack/test_up.py tests/e2e/test_operating.py \
	tests/e2e/test_reviewing.py tests/demo/test_morning.py tests/languages/test_pages.py \
	tests/languages/test_stored.py
SLOW_TESTS := $(LONGEST) $(filter-out $(ALWAYS_RUN) $(LONGEST),$(wildcard tests/e2e/test_*.py tests/stack/test_*.py))

.PHONY: demo test test-slow ready-to-test lint chaos bench translations lock

demo: .venv/installed
	@exec $(BIN)/agentops up --demo

test: ready-to-test
	$(BIN)/pytest --numprocesses 2 $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: ready-to-test
	$(BIN)/python -m tests.pgbouncer
	@# These often wait for a lease or a timer, so it takes three processes to keep two cores busy.
	$(BIN)/pytest --numprocesses 3 --no-loadscope-reorder $(SLOW_TESTS)

ready-to-test: .venv/developing
	$(BIN)/python -m tests.get_browser
	@# The tests start hundreds of processes, which may not be allowed to cache bytecode.
	@$(BIN)/python -m compileall -q agentops approvals audit client tests

# A home of its own, so that checking the code leaves real data alone.
lint: export AGENTOPS_HOME = $(CURDIR)/.venv/lint-home
lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/developing
	$(BIN)/python -m tests.chaos --seed $(or $(SEED),1)

bench: .venv/developing
	$(INSTALL) dbos
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

translations: .venv/developing
	$(BIN)/python -m tests.languages

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
		--no-header --no-annotate --all-extras -o requirements.lock

.venv/developing: .venv/installed client/pyproject.toml
	@echo "Installing the tools for development"
	@$(INSTALL) --editable '.[dev,frameworks]' --editable client
	@touch $@

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing AgentOps into .venv"
	@$(INSTALL) --editable '.[testing]'
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "AgentOps needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock uv
