PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
CORE_TESTS := motion_arrays rotations bvh steps pipeline standard control features hashing export transforms
BIN := .venv/bin
# A folder of BVH files for `make demo` and `make bench`. Without it the clips are generated.
FOLDER ?=
export FOLDER

.PHONY: demo test test-newest notebooks lint bench

demo: .venv/runtime-installed
	$(BIN)/mocax demo $${FOLDER:+"$$FOLDER"}

test: .venv/dev-installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# The newest JAX and pybvh that NEWEST_PYTHON can have. Deprecation warnings are errors.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test]'
	.venv-newest/bin/pytest -n auto --maxprocesses 4 --dist loadfile $(CORE_TESTS:%=tests/test_%.py)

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
	$(BIN)/python -m pip install --quiet --editable '.[dev,test,fbx,grain,hdf5]'
	touch $@
