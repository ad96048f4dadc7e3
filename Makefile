PYTHON ?= python3
UV ?= .tools/uv
BIN := .venv/bin
# A file's tests share servers, so they stay together, and in the order in which the long ones come early.
WORKERS ?= -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-all test-quick lint install

## Run a recipe: make run [RECIPE=name] [ARGS='--set key=value']
run: install
	$(BIN)/k3repro run $(RECIPE) $(ARGS)

## All but the longest tests, on real SGLang and a real Prefect server
test: install
	$(BIN)/pytest $(WORKERS) -m 'not long' $(ARGS)

## Every test
test-all: install
	$(BIN)/pytest $(WORKERS) $(ARGS)

## The tests that need neither
test-quick: install
	$(BIN)/pytest $(WORKERS) -m 'not slow and not engine' $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml uv.lock | $(filter .tools/uv,$(UV))
	$(UV) sync --locked --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@touch $@

.tools/uv:
	$(PYTHON) tools/get_uv.py $@
