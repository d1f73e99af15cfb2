"""The `mocax` command, and the cache that spares its next run from compiling again."""

import io
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import platformdirs
import typer
from typer.core import TyperGroup

from mocax.cli import check, inspect, preview, suggest, write

MAX_CACHE_BYTES = 2**28


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        # Escape what the output cannot encode, as Python does on stderr. Windows pipes are cp1252.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **options)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    inspect.inspect,
    write.convert,
    write.augment,
    write.prepare,
    suggest.suggest,
    preview.preview,
    preview.demo,
    check.check,
):
    app.command()(command)


@app.callback()
def main() -> None:
    """Augment motion-capture clips with JAX."""


def run() -> None:
    """The installed command. It has the process to itself, so it may change JAX's settings."""
    use_compilation_cache()
    app()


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
        "jax_compilation_cache_max_size": MAX_CACHE_BYTES,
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
