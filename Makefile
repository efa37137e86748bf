# Each target makes its own virtual environment on first use.
PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv
# Libraries that the tests run unchanged. Their dependencies would bring in stock Triton and CUDA.
CLIENTS := liger-kernel==0.8.7 fla-core==0.6.2 flag-gems==5.0.2

.PHONY: demo test lint

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py

test: lint
	$(TEST)/bin/pytest -q -n auto --dist worksteal

lint: $(TEST)/installed
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy
	$(TEST)/bin/lint-imports

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable .
	touch $@

$(TEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(TEST)
	$(TEST)/bin/pip install --quiet --editable '.[test]'
	$(TEST)/bin/pip install --quiet --no-deps $(CLIENTS)
	touch $@
