"""Importing what only an extra installs."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {module}; pip install 'mocax[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from error
