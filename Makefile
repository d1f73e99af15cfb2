PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
CORE_TESTS := motion_arrays rotations bvh steps pipeline standard control tracks scenes custom_steps features hashing backend capacity export transforms
# The tests that use each dependency.
LOWEST_TESTS := cli commands channels labels prepared plot epochs hashing export save robots
BIN := .venv/bin
# A folder of BVH files for `make demo` and `make bench`. Without it the clips are generated.
FOLDER ?=
export FOLDER

.PHONY: demo test test-newest test-lowest test-viewers notebooks docs lint bench bench-gpu

demo: .venv/runtime-installed
	$(BIN)/mocax demo $${FOLDER:+"$$FOLDER"}

# ALL=1 adds the exhaustive cases.
test: .venv/dev-installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(if $(ALL),,-m 'not exhaustive')

# The newest JAX and pybvh that NEWEST_PYTHON can have. Deprecation warnings are errors.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test]'
	.venv-newest/bin/pytest -n auto --maxprocesses 4 --dist loadgroup $(CORE_TESTS:%=tests/test_%.py)

# Each dependency at the lowest version that pyproject.toml allows, with whatever pip puts beside it.
# Old versions use what their own dependencies have since deprecated.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -nE 's/.*"([A-Za-z0-9_-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/lowest.txt --editable '.[test,fbx,grain,hdf5,robots]' pybvh-ml==0.6.0
	.venv-lowest/bin/pytest -n auto --maxprocesses 4 --dist loadgroup -W ignore::DeprecationWarning $(LOWEST_TESTS:%=tests/test_%.py)

# Saved files, in Khronos's validator and in three.js. It needs Node.js, and fails if it would skip.
test-viewers: .venv/dev-installed tests/viewers/node_modules/.installed
	MOCAX_REQUIRE_VIEWERS=1 $(BIN)/pytest tests/test_viewers.py

notebooks: .venv/dev-installed
	$(BIN)/python notebooks/run.py notebooks/*.ipynb

# Any warning, such as a broken link, is an error.
docs: .venv/dev-installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	cp site/README.html site/index.html

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/dev-installed
	$(BIN)/python benchmarks/throughput.py $${FOLDER:+"$$FOLDER"}

# Compiles for an H100, and needs no GPU. With one, run `mocax check`.
bench-gpu: .venv-gpu/installed
	.venv-gpu/bin/python benchmarks/gpu.py $${FOLDER:+"$$FOLDER"}

# The compiler is enough, so CUDA's large libraries are left out.
.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable . pybvh-ml==0.6.0
	version=$$(.venv-gpu/bin/python -c 'import jax; print(jax.__version__)'); \
	.venv-gpu/bin/python -m pip install --quiet jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

tests/viewers/node_modules/.installed: tests/viewers/package.json
	npm install --prefix tests/viewers --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

.venv/runtime-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,test,fbx,grain,hdf5,robots]'
	touch $@
