# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test benchmark

quickstart: .venv/.installed
	$(BIN)/qgkit init runs/quickstart
	cd runs/quickstart && ../../$(BIN)/qgkit run experiment.toml

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

benchmark: .venv/.installed-dev
	$(BIN)/pip install --quiet -e '.[benchmarks]'
	@# Without their dependencies, whose pins would downgrade ours.
	$(BIN)/pip install --quiet --no-deps joeynmt subword-nmt ltntorch klaycircuits pylon-lib astor
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@
