PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

MARKED = hub or browser or processes or slow
PYTEST = OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
    -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run demo test test-marked lint bundled bundled-small bundled-listener

run: $(VENV)/.installed
	$(BIN)/refexp describe examples:coffee
	$(BIN)/refexp analyze --data examples --method all --output outputs/examples --overwrite
	@echo "Open outputs/examples/report.html"

demo: $(VENV)/.installed
	$(BIN)/refexp demo --open

test: $(VENV)/.installed
	$(PYTEST) -m "not ($(MARKED))"

test-marked: $(VENV)/.installed
	$(PYTEST) -m "$(MARKED)"

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The recipes. Each takes MINI=FOLDER (docs/data.md#a-subset), and writes to runs/.
# RefCOCOg is a dataset of that folder, or a table in it.
bundled bundled-small: $(VENV)/.installed
	$(if $(MINI),,$(error Give the data as MINI=FOLDER))
	refcocog="$(MINI)/refcocog.jsonl"; [ -f "$$refcocog" ] || refcocog="$(MINI)"; \
	grep -qs '"finished": true' runs/$@-ce/training.json || $(BIN)/refexp train \
	    --data "$(MINI)" --data "$(MINI)" --data "$$refcocog" \
	    --config recipes/$@-ce.yaml --output runs/$@-ce
	$(BIN)/refexp train --data "$(MINI)" --config recipes/$@-scst.yaml --from runs/$@-ce --output runs/$@

bundled-listener: $(VENV)/.installed
	$(if $(MINI),,$(error Give the data as MINI=FOLDER))
	$(BIN)/python scripts/train_listener.py recipes/$@.yaml "$(MINI)" runs/$@

$(VENV)/.installed: setup.cfg
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python scripts/install_torch.py
	$(BIN)/python -m pip install --editable ".[dev]"
	$(BIN)/python scripts/install_parser.py
	touch $@
