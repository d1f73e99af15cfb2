"""Reading and writing the YAML of a pipeline, within limits and as people write it."""

import collections
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mocax.base.files import atomic_write

# The values count as often as an alias repeats them.
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 2**18, 50_000, 40


def read_yaml(path: str | os.PathLike[str]) -> Any:
    import yaml

    with Path(path).open("rb") as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError(f"a pipeline's file holds at most {MAX_BYTES // 1024} KiB")
    try:
        return yaml.load(content, _dialect()[0])
    except yaml.YAMLError as error:
        raise ValueError(f"this is not valid YAML: {error}") from None


def write_yaml(data: Mapping[str, Any], path: str | os.PathLike[str], overwrite: bool) -> None:
    import yaml

    text = yaml.dump(data, Dumper=_dialect()[1], allow_unicode=True, sort_keys=False, width=100)
    with atomic_write(Path(path), overwrite=overwrite) as file:
        file.write(text.encode())


@functools.cache
def _dialect() -> tuple[Any, Any]:
    """PyYAML's safe loader and dumper, made fit for files that people write."""
    import yaml

    class Loader(yaml.SafeLoader):
        depth = 0

        def compose_node(self, parent: Any, index: Any) -> Any:
            self.depth += 1
            if self.depth > MAX_DEPTH:
                raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
            node: Any = super().compose_node(parent, index)
            self.depth -= 1
            _measure(node)
            return node

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_data(self, data: Any) -> Any:
            node: Any = super().represent_data(data)
            if isinstance(data, list | dict):
                node.flow_style = not _has_lines(data)
            return node

    # YAML 1.1 takes 1e-3 for text.
    exponent = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    for kind in (Loader, Dumper):
        kind.add_implicit_resolver("tag:yaml.org,2002:float", exponent, [*"-+.0123456789"])
    # It also takes 045 for octal.
    Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
    return Loader, Dumper


def _measure(node: Any) -> None:
    """Refuse a key that comes twice, and aliases that multiply or that contain themselves."""
    is_mapping = node.id == "mapping"
    children = [] if node.id == "scalar" else node.value
    keys = [key.value for key, _ in children if key.id == "scalar"] if is_mapping else []
    if len({*keys}) < len(keys):
        twice = max(keys, key=collections.Counter(keys).__getitem__)
        raise ValueError(f"line {node.start_mark.line + 1}: {twice} is given twice")
    if node.end_mark is None:
        raise ValueError(f"line {node.start_mark.line + 1}: an alias contains itself")
    children = [x for pair in children for x in pair] if is_mapping else children
    node.count = 1 + sum(x.count for x in children)
    node.height = 1 + max((x.height for x in children), default=0)
    if node.count > MAX_VALUES or node.height > MAX_DEPTH:
        raise ValueError(f"it holds over {MAX_VALUES} values, or nests them over {MAX_DEPTH} deep")


def _has_lines(data: Any) -> bool:
    """Whether it is written with a line for each item: pipelines, steps, rigs and notes."""
    if isinstance(data, dict):
        return bool(data.keys() & {"steps", "one_of", "some_of", "step", "joint_names"})
    if isinstance(data, list):
        return any(map(_has_lines, data))
    return isinstance(data, str) and ". " in f"{data} "
