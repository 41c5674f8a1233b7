PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

MARKED = hub or browser or processes or slow
PYTEST = OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
    -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run demo test test-marked lint docs reference bundled bundled-small bundled-listener

run: $(VENV)/.installed
	$(BIN)/refexp describe examples:astronaut --box 355,0,105,270
	$(BIN)/refexp analyze --data examples --output outputs/examples --overwrite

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

docs: $(VENV)/.installed
	$(BIN)/mkdocs build
	@echo "The manual is site/index.html. To search it, run $(BIN)/mkdocs serve"

reference: $(VENV)/.installed
	$(BIN)/python scripts/write_reference.py

# The recipes write to runs/. MINI has the pictures (docs/how-to/data.md#the-subset), and FULL all annotations.
# A dataset is a table in such a folder, or is found there by its name.
dataset = "$$(ls -d "$($(1))/$(2).jsonl"* 2>/dev/null | head -1 | grep . || echo "$($(1))")"
need = $(if $($(1)),,$(error Give $(1)=FOLDER. See docs/how-to/train.md#rebuild-the-bundled-models))
unless_finished = grep -qs '"finished": true' runs/$(1)/training.json ||
UNPICTURED = --unpictured $(call dataset,FULL,refcoco) --unpictured $(call dataset,FULL,refcoco+)
WITH_REFCOCOG = --data "$(MINI)" --data $(call dataset,MINI,refcocog)
TRAIN = $(BIN)/refexp train --data "$(MINI)"

bundled: $(VENV)/.installed
	$(call need,MINI) $(call need,FULL)
	$(call unless_finished,$@-ce) $(TRAIN) $(WITH_REFCOCOG) $(UNPICTURED) \
	    --config recipes/$@-ce.yaml --output runs/$@-ce
	$(TRAIN) --config recipes/$@-consensus.yaml --from runs/$@-ce --output runs/$@

bundled-small: $(VENV)/.installed
	$(call need,MINI)
	$(call unless_finished,$@-ce) $(TRAIN) $(WITH_REFCOCOG) \
	    --config recipes/$@-ce.yaml --output runs/$@-ce
	$(TRAIN) --config recipes/$@-scst.yaml --from runs/$@-ce --output runs/$@

bundled-listener: $(VENV)/.installed
	$(call need,MINI) $(call need,FULL)
	$(BIN)/python scripts/train_listener.py recipes/$@.yaml "$(MINI)" runs/$@ \
	    $(call dataset,FULL,refcoco) $(call dataset,FULL,refcoco+)

$(VENV)/.installed: setup.cfg
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python scripts/install_torch.py
	$(BIN)/python -m pip install --editable ".[dev]"
	$(BIN)/python scripts/install_parser.py
	touch $@
