PYTHON ?= python3
BIN := .venv/bin
BIOME_VERSION := 2.6.12
BIOME := .venv/biome-$(BIOME_VERSION)/node_modules/.bin/biome
# requirements.txt pins what is tested on Python 3.11. Other versions take the newest that fits.
PINS := $(shell $(PYTHON) -c 'import sys; print("-c requirements.txt" * (sys.version_info[:2] == (3, 11)))')

.PHONY: install demo viewer test test-integration test-full lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/python launch.py --config=configs/vidlpro.py
	$(BIN)/python launch.py --config=configs/pitvqa.py

viewer: DEMO := runs/vidlpro-demo/data/unseen
viewer: demo
	$(BIN)/pip install --quiet $(PINS) --editable ".[viewer]"
	$(BIN)/surgical-viewer --vidlpro runs/vidlpro-demo --pitvqa runs/pitvqa-demo \
		--prompts $(DEMO)/prompts.csv $(DEMO)/operation.mp4

test: .venv/installed-dev .venv/surgclip
	$(BIN)/pytest -n 2 --dist loadfile -q -m "not integration and not full"

test-integration: .venv/installed-dev .venv/surgclip
	$(BIN)/pytest -n 2 --dist loadfile -q -m "integration and not full"

test-full: .venv/installed-dev .venv/surgclip .venv/libtpu .venv/label-studio .venv/annotation-tools
	$(BIN)/pytest -m full -q

lint: .venv/installed-dev $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) lint --error-on-warnings surgical_viewer/static

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet $(PINS) --editable .
	touch $@

# torch goes first, or Whisper would choose another build of it.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet $(PINS) --editable ".[dev]"
	touch $@

$(BIOME): | $(BIN)/python
	npm install --no-save --no-audit --no-fund --prefix .venv/biome-$(BIOME_VERSION) \
		@biomejs/biome@$(BIOME_VERSION)

# Kept off the import path: with libtpu on it, JAX looks for a TPU at every start.
.venv/libtpu: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ "libtpu==0.0.42.*"

# The authors' package, as an oracle for the parity tests. Its dependencies would clash with ours.
.venv/surgclip: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ surgclip==0.1.0

# The annotation tools, as oracles for the files that we write. Each has dependencies of its own.
.venv/label-studio: PACKAGES := label-studio==1.23.2
.venv/annotation-tools: PACKAGES := datumaro==1.13.12 pympi-ling==1.71
.venv/label-studio .venv/annotation-tools: | $(BIN)/python
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet $(PACKAGES) || { rm -r $@; exit 1; }
