"""Keeping what the commands compile on disk, so that their next run need not compile it again."""

import os
import tempfile
from pathlib import Path

import jax
import platformdirs

MAX_BYTES = 2**28


def use_compilation_cache() -> None:
    """Switch on JAX's persistent cache. Whatever the user has set for it stays as it is."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("mocax", appauthor=False) / "compiled"
    if not _make_private(folder):
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": MAX_BYTES,
        # By default JAX keeps only what took a second to compile, and a pipeline may take less.
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def _make_private(folder: Path) -> bool:
    """Whether `folder` is there, and only this user can write to it. It holds code that is run."""
    # Without a home folder the path is relative, and would be made in the current one.
    if not folder.is_absolute():
        return False
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            return False
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
