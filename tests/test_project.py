"""The docs run and are complete, and importing stays light."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import pybvh_ml
import pytest
from step_cases import CASES

import mocax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def as_case(page):
    """The pages that users follow from top to bottom compile as they do for users."""
    is_followed = page.name in ("README.md", "tutorial.md") or page.parent.name == "guides"
    return pytest.param(
        page, marks=pytest.mark.optimised if is_followed else pytest.mark.exhaustive
    )


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page", [*map(as_case, filter(code_in, PAGES))], ids=lambda page: page.name
)
def test_the_examples_run(page):
    if page.name == "pytorch.md":
        pytest.importorskip("torch")
    scope = {}
    # With JAX's default rules, as users run them. Optax and Flax do not work with the strict ones.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        exec("\n".join(code_in(page)), scope)
    assert scope["mocax"] is mocax


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_links_to_sections_lead_somewhere():
    for page in PAGES:
        for target, section in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text("utf-8")):
            text = (page.parent / target if target else page).read_text("utf-8")
            titles = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}
            assert section in anchors, (page.name, target, section)


def test_the_gallery_shows_every_step():
    text = (ROOT / "docs/gallery.md").read_text("utf-8")
    assert {case.fn.__name__ for case in CASES} - {*mocax.steps.__all__} <= set(
        re.findall(r"gallery/(\w+)\.png", text)
    )


def test_every_name_of_the_peer_has_its_counterpart():
    text = (ROOT / "docs/pybvh-ml.md").read_text("utf-8")
    assert set(pybvh_ml.__all__) - {"__version__"} <= set(re.findall(r"`(\w+)`", text))


def test_importing_loading_and_stacking_start_no_back_end_and_no_heavy_import(tmp_path):
    mocax.samples.walk().to_bvh().write(tmp_path / "walk.bvh")
    program = """
import sys, jax, mocax
jax.config.update("jax_platforms", "none-of-them")
clip = mocax.load("walk.bvh", "6d", include_positions=True)
mocax.unstack(mocax.stack([clip, clip]))
assert not {"grain", "joblib", "matplotlib", "pybvh", "rich", "typer", "yaml"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
