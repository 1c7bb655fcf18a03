PYTHON ?= python3
VENV ?= .venv
UV := $(VENV)/bin/uv
# Compiled once, because the tests start hundreds of processes.
INSTALL := $(UV) pip install --quiet --compile-bytecode
# For the same reason, Python may cache our own modules' bytecode too.
unexport PYTHONDONTWRITEBYTECODE
# More workers than cores, because many tests wait for a process or a timer. 0 runs serially.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(3 * os.cpu_count(), 16))')
PARALLEL = --numprocesses=$(WORKERS) --dist=worksteal

.PHONY: demo test lint venv

demo: $(VENV)/.product
	$(VENV)/bin/agent-otel demo

test: venv
	$(VENV)/bin/pytest $(PARALLEL) $(PYTEST_ARGS)

lint: venv
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

venv: $(VENV)/.development

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/.product: pyproject.toml | $(UV)
	$(INSTALL) --python $(VENV) --editable .
	touch $@

$(VENV)/.development: pyproject.toml | $(UV)
	$(INSTALL) --python $(VENV) --editable '.[openai,langchain]' --group dev
	touch $@

include make/*.mk
