PYTHON ?= python3
UV ?= .tools/uv
BIN := .venv/bin

.PHONY: run test test-quick lint install

## Run a recipe: make run [RECIPE=name] [ARGS='--set key=value']
run: install
	$(BIN)/k3repro run $(RECIPE) $(ARGS)

## Every test, on real SGLang and a real Prefect server
test: install
	$(BIN)/pytest $(ARGS)

## The tests that need neither
test-quick: install
	$(BIN)/pytest -m 'not slow and not engine' $(ARGS)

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
