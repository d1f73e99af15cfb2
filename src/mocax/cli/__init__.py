"""The `mocax` command."""

import typer

from mocax.cli import augment, convert, demo, inspect, prepare, preview

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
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
