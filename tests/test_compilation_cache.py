"""The commands' cache of compiled programs."""

import os
import subprocess
import sys

import jax
import platformdirs
import pytest
from corpora import actor, save
from typer.testing import CliRunner

from mocax import cli
from mocax.cli import app

posix_only = pytest.mark.skipif(os.name != "posix", reason="it sets POSIX permissions")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Records changes to JAX's settings, with `tmp_path` as the user's cache folder."""
    asked = {}
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, **_: tmp_path / name)
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setattr(os, "environ", {})
    return asked


def with_jax_setting(monkeypatch, name, value):
    values = {**jax.config.values, name: value}
    monkeypatch.setattr(type(jax.config), "values", property(lambda _: values))


@posix_only
def test_the_folder_is_private_and_bounded(settings, tmp_path):
    cli.use_compilation_cache()
    folder = tmp_path / "mocax/compiled"
    assert settings["jax_compilation_cache_dir"] == str(folder)
    assert settings["jax_compilation_cache_max_size"] == cli.MAX_CACHE_BYTES
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("name", "value"),
    [("jax_compilation_cache_dir", "elsewhere"), ("jax_enable_compilation_cache", False)],
)
def test_the_users_own_choice_stands(settings, tmp_path, monkeypatch, name, value):
    with_jax_setting(monkeypatch, name, value)
    cli.use_compilation_cache()
    assert (settings, list(tmp_path.iterdir())) == ({}, [])


def test_the_users_own_limit_stands(settings):
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "1000"
    cli.use_compilation_cache()
    assert "jax_compilation_cache_dir" in settings
    assert "jax_compilation_cache_max_size" not in settings


def test_a_folder_that_cannot_be_made_is_done_without(settings, tmp_path):
    (tmp_path / "mocax").write_text("in the way")
    cli.use_compilation_cache()
    assert settings == {}


@posix_only
def test_a_folder_that_others_can_write_to_is_not_trusted(settings, tmp_path):
    (tmp_path / "mocax/compiled").mkdir(parents=True)
    (tmp_path / "mocax/compiled").chmod(0o777)
    cli.use_compilation_cache()
    assert settings == {}


def test_a_command_that_is_called_from_python_leaves_jax_alone(settings, tmp_path):
    save(actor(0), tmp_path / "walk.bvh")
    assert CliRunner().invoke(app, ["inspect", str(tmp_path / "walk.bvh")]).exit_code == 0
    assert settings == {}


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache with XDG_CACHE_HOME")
@pytest.mark.exhaustive
def test_lengths_share_a_program_and_a_second_run_compiles_nothing(tmp_path):
    for index in range(3):
        save(actor(index), tmp_path / f"clips/{index}.bvh")
    environment = {k: x for k, x in os.environ.items() if "CACHE" not in k}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}

    def compilations_and_hits(output):
        program = ["-c", "from mocax.cli import run; run()", "augment", "clips", output]
        done = subprocess.run(
            [sys.executable, *program], cwd=tmp_path, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        log = done.stderr.decode()
        assert log.count("XLA compilation of jit(_augment") == 1
        return log.count("Finished XLA compilation"), log.count("compilation cache hit")

    count, hits = compilations_and_hits("first")
    assert hits < count
    assert compilations_and_hits("second") == (count, count)
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes()
