# Each target makes its own virtual environment on first use.
PYTHON ?= python3
DEMO := .venv-demo
TEST := .venv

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
	touch $@
