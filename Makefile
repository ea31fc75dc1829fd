PYTHON ?= python3
BIN := .venv/bin
CORES := $(shell getconf _NPROCESSORS_ONLN)

.PHONY: demo test lint bench soak

demo: .venv/has-demo
	@$(BIN)/scorewatch demo

test: .venv/has-test
	@$(BIN)/python -m monitor.daemon.precompile
	$(BIN)/pytest -q -n $$(( $(CORES) < 4 ? $(CORES) + 1 : 4 ))

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.throughput

soak: .venv/has-test
	$(BIN)/python -m tests.soak

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
