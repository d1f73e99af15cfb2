"""Which files a command reads, and which it may write."""

from collections.abc import Sequence
from pathlib import Path

from mocax.data.reading.folder import find_clip_files


def find_inputs(source: Path, output: Path | None = None) -> list[Path]:
    """The file, or the folder's files but for the results in an `output` folder inside it."""
    if not source.exists():
        raise ValueError(f"{source} does not exist")
    if not source.is_dir():
        return [source]
    paths = find_clip_files(source)
    if output is not None and source.resolve() in output.resolve().parents:
        paths = [path for path in paths if output.resolve() not in path.resolve().parents]
    if not paths:
        raise ValueError(f"{source} holds no BVH or FBX file")
    return paths


def relative_name(path: Path, source: Path) -> Path:
    return path.relative_to(source) if source.is_dir() else Path(path.name)


class Outputs:
    """Keeps a run from replacing its own inputs or results, even with `--overwrite`."""

    def __init__(self, inputs: Sequence[Path], *, overwrite: bool) -> None:
        self.overwrite = overwrite
        self._owners = {_identity(path): "one of the inputs" for path in inputs}

    def claim(self, targets: Sequence[Path], source: Path) -> None:
        """Raise unless all `targets` may be written from `source`."""
        for target in targets:
            if owner := self._owners.get(_identity(target)):
                raise ValueError(f"{source}: its result {target} would replace {owner}")
            if target.exists() and not self.overwrite:
                raise ValueError(f"{source}: {target} exists; pass --overwrite to replace it")
        self._owners |= {_identity(target): f"that of {source}" for target in targets}


def _identity(path: Path) -> str:
    # Many disks do not tell letter cases apart.
    return str(path.resolve()).casefold()
