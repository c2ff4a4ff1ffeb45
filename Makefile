# Each target makes .venv if it is missing. PYTHON chooses the interpreter that it is made from.
PYTHON ?= python3
BIN := .venv/bin
INSTALLER := $(BIN)/pip
# A strict editable install links each file, so it is repeated when a folder's list of files changes.
LAYOUT := pyproject.toml constraints.txt $(shell find datasets trainer pipeline -type d -not -name __pycache__)
INSTALL := $(INSTALLER) install --quiet --constraint constraints.txt --config-settings editable_mode=strict --editable

.PHONY: demo test lint bench gpu-check

demo: .venv/installed
	$(BIN)/tutelage run --preset demo --teachers 2

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .venv && bin/mypy --config-file ../pyproject.toml -p tutelage

bench: .venv/installed-bench
	$(BIN)/python benchmarks/vectors.py
	$(BIN)/python benchmarks/speed.py

# With no .venv of its own: a GPU machine's Python has its torch, and needs only Tutelage's dependencies and pytest.
gpu-check:
	site=$$(mktemp -d) && ln -s "$$PWD" $$site/tutelage && \
	PYTHONPATH=$$site$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) benchmarks/gpu_check.py $(RESULTS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(LAYOUT) | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-%: $(LAYOUT) | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@ .venv/installed
