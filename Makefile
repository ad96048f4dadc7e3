PYTHON ?= python3
UV ?= .tools/uv
BIN := .venv/bin
# A file's tests share servers, so they stay together, and in the order in which the long ones come early.
WORKERS ?= -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-ci test-all test-quick lint docs install

## Run a recipe: make run [RECIPE=name] [ARGS='--set key=value']
run: install
	$(BIN)/k3repro run $(RECIPE) $(ARGS)

## Most tests, with a whole run on real SGLang and a real Prefect server
test: install
	$(BIN)/pytest $(WORKERS) -m 'not ci and not long' $(ARGS)

## What CI adds: a short rehearsal, the Wafer flows, and each other runtime and engine release
test-ci: install
	$(BIN)/pytest $(WORKERS) -m 'ci and not long' $(ARGS)

## Every test
test-all: install
	$(BIN)/pytest $(WORKERS) $(ARGS)

## The tests that start no engine and no Prefect server
test-quick: install
	$(BIN)/pytest $(WORKERS) -m 'not slow and not engine' $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

## Write the manual's tables of commands, keys and columns from the code
docs: install
	$(BIN)/python -m tools.manual

install: .venv/.installed

.venv/.installed: pyproject.toml uv.lock | $(filter .tools/uv,$(UV))
	$(UV) sync --locked --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@touch $@

.tools/uv:
	$(PYTHON) tools/get_uv.py $@
