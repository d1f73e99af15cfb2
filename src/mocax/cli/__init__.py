"""The `mocax` command."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from mocax.cli import augment, convert, demo, inspect, prepare, preview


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
    convert.convert,
    augment.augment,
    prepare.prepare,
    preview.preview,
    demo.demo,
):
    app.command()(command)


@app.callback()
def main() -> None:
    """Augment motion-capture clips with JAX."""


def run() -> None:
    """The installed command. It has the process to itself, so it may change JAX's settings."""
    from mocax.cli.cache import use_compilation_cache

    use_compilation_cache()
    app()
