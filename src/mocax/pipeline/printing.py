"""A pipeline as text for people: each step with its amounts, and any reason for it."""

import dataclasses
import numbers
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from mocax.augment.traits import step_name
from mocax.base.arrays import is_traced
from mocax.pipeline.samplers import Sampler
from mocax.pipeline.step import Config, Nested, given_keywords

_WIDTH, _INDENT = 96, "    "


def described(config: Config) -> str:
    notes = (textwrap.fill(note, _WIDTH) for note in config.notes)
    return "\n".join([f"AugmentationPipeline, {_title(config)}:", *_lines(config), *notes])


def _title(config: Config) -> str:
    if config.choice is None:
        return "in order"
    return f"{config.choice if isinstance(config.choice, int) else 'one'} of"


def _lines(config: Config) -> Iterator[str]:
    for step, reason in config.explained():
        is_certain = not is_traced(step.prob) and step.prob == 1
        chance = "" if is_certain else f", with probability {_shown(step.prob)}"
        if isinstance(step.fn, Nested):
            yield f"- {_title(step.fn.config)}{chance}:"
            yield from (_INDENT + line for line in _lines(step.fn.config))
        else:
            arguments = ", ".join(f"{k}={_shown(x)}" for k, x in given_keywords(step).items())
            yield f"- {step_name(step.fn)}({arguments}){chance}"
        yield from textwrap.wrap(reason, _WIDTH, initial_indent=_INDENT, subsequent_indent=_INDENT)


def _shown(value: Any) -> str:
    if isinstance(value, Sampler):
        fields = (getattr(value, x.name) for x in dataclasses.fields(value))  # type: ignore[arg-type]
        return f"{type(value).__name__}({', '.join(_shown(x) for x in fields if x is not None)})"
    if is_traced(value):
        return "<traced>"
    value = np.asarray(value).tolist() if hasattr(value, "dtype") else value
    if isinstance(value, float):
        return f"{value:.4g}"
    is_plain = value is None or isinstance(value, numbers.Number | str | list | tuple)
    return repr(value) if is_plain else f"<{step_name(value)}>"
