PYTHON ?= python3
BIN := .venv/bin
# A folder of BVH files for `make demo` and `make bench`. Without it the clips are generated.
FOLDER ?=
export FOLDER

.PHONY: demo test notebooks lint bench

demo: .venv/runtime-installed
	$(BIN)/mocax demo $${FOLDER:+"$$FOLDER"}

test: .venv/dev-installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

notebooks: .venv/dev-installed
	$(BIN)/python notebooks/run.py notebooks/*.ipynb

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev-installed
	$(BIN)/python benchmarks/throughput.py $${FOLDER:+"$$FOLDER"}

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,fbx,grain,hdf5]'
	touch $@
