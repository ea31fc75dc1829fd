PYTHON ?= python3
BIN := .venv/bin
IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'

.PHONY: demo test lint bench soak always

demo: .venv/has-demo
	@$(BIN)/scorewatch demo

test: .venv/has-test
	@$(BIN)/python -m monitor.daemon.precompile
	$(BIN)/pytest -q -n 4

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.throughput

soak: .venv/has-test
	$(BIN)/python -m tests.soak

# .venv is made again if it is unusable, or if PYTHON is given and is another version.
.venv/pyvenv.cfg: always
	@if [ -x $(BIN)/pip ] && $(BIN)/python $(IS_NEW_ENOUGH) && \
	    { [ "$(origin PYTHON)" = file ] || [ "$$($(PYTHON) -V)" = "$$($(BIN)/python -V)" ]; }; then \
	    exit 0; \
	elif $(PYTHON) $(IS_NEW_ENOUGH); then \
	    $(PYTHON) -m venv --clear .venv; \
	else \
	    echo "scorewatch needs Python 3.11 or newer, and $(PYTHON) is not." \
	        "Name another: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; \
	    exit 1; \
	fi

.venv/has-%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
