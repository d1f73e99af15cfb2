import gc
import os
import zlib
from pathlib import Path

import compiling
import corpora
import hypothesis
import jax
import pytest

import mocax

pytest.register_assert_rewrite("support")

# Test processes share one GPU, and by default the first would take most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Tracing makes many objects that live long, and looking for cycles among them is slow.
gc.set_threshold(100_000, 20, 100)

# Strict, so that the library also works for users who run with these on.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share compilations, so they go to one worker. The rules are split by step."""
    for item in items:
        case = getattr(item, "callspec", None) and item.callspec.params.get("case")
        half = zlib.crc32(case.name.encode()) % 2 if hasattr(case, "name") else 0
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{half}"))


@pytest.fixture(scope="session")
def mocap():
    """The folder of real files, which may not be redistributed with the project."""
    folder = Path(os.environ.get("MOCAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "mocap"))
    if not folder.is_dir():
        pytest.skip("the real motion-capture files are absent; point MOCAX_TEST_DATA at them")
    return folder


@pytest.fixture
def folder(tmp_path):
    return corpora.write_folder(tmp_path / "clips")


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Change to a folder with the files that the examples of the manual read."""
    monkeypatch.chdir(tmp_path)
    for name, clip in {"walk": mocax.samples.walk(), "wave": mocax.samples.wave(70)}.items():
        for parent in (Path(), Path("clips")):
            corpora.save(clip, parent / f"{name}.bvh")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def tolerance(request):
    """Runs a test in each precision, and gives the agreement that it must reach there."""
    with jax.enable_x64(request.param == "float64"):
        yield {"float32": 1e-5, "float64": 1e-9}[request.param]


@pytest.fixture(autouse=True, scope="module")
def _kernels():
    _compile_quickly(True)
    yield
    # Each kernel is a memory mapping, and Linux caps their number for a process.
    jax.clear_caches()


@pytest.fixture(autouse=True)
def _compiler(request):
    """A test that is marked `optimised` compiles as users do."""
    _compile_quickly(request.node.get_closest_marker("optimised") is None)


def _compile_quickly(quick):
    if jax.default_backend() == "cpu" and quick != compiling.is_quick():
        compiling.set_quick(quick)
        jax.clear_caches()
