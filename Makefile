PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run demo test lint

run: $(VENV)/.installed
	$(BIN)/refexp describe examples:coffee
	$(BIN)/refexp analyze --data examples --method all --output outputs/examples --overwrite
	@echo "Open outputs/examples/report.html"

demo: $(VENV)/.installed
	$(BIN)/refexp demo --open

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: setup.cfg
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	$(BIN)/python scripts/install_parser.py
	touch $@
