"""A pipeline as the plain data that its file holds. docs/pipelines.md describes the format.

A name in a file is only ever looked up among mocax's steps and what the caller passed.
"""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import reprlib
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mocax.augment.traits import BUILT_IN_STEPS, step_name, traits_of
from mocax.base.arrays import is_traced
from mocax.camera import Camera
from mocax.kinematics.origin import Origin
from mocax.pipeline.samplers import Choice, LogUniform, Normal, Uniform
from mocax.pipeline.step import AugmentationStep, Config, Nested, checked_step, given_keywords
from mocax.skeleton.ready import READY_SKELETONS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton

FORMAT_VERSION = 1

Custom = Mapping[str, Any] | Iterable[Callable[..., Any]]

# What an argument may be beside plain values. Each is written as `{name: fields}`.
_RECORDS: dict[str, Any] = {
    "uniform": Uniform,
    "log_uniform": LogUniform,
    "normal": Normal,
    "choice": Choice,
    "camera": Camera,
    "origin": Origin,
    "skeleton": Skeleton,
}
_LISTS = ("steps", "one_of", "some_of")
_STEP_KEYS = ("step", "prob", "reason")
_SETTINGS = ("representation", "euler_orders", "skeleton", "adaptive", "notes")
_DTYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
# A pipeline gives these to a step that lacks them.
_SUPPLIED = ("key", "other", "reference")


@contextlib.contextmanager
def errors_within(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError(f"{place}: {error}") from None


def _by_name(custom: Custom) -> dict[str, Any]:
    named = dict(custom) if isinstance(custom, Mapping) else {step_name(x): x for x in custom}
    if taken := [name for name, x in named.items() if BUILT_IN_STEPS.get(name, x) is not x]:
        raise ValueError(f"{taken} are mocax's own steps; pass custom={{'another_name': step}}")
    return named


def _converted(values: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    converted = {}
    for name, value in values.items():
        with errors_within(str(name)):
            converted[name] = convert(value)
    return converted


class Writer:
    def __init__(self, custom: Custom) -> None:
        self._names = {id(x): name for name, x in (BUILT_IN_STEPS | _by_name(custom)).items()}

    def document(self, config: Config) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **self._pipeline(config)}

    def _pipeline(self, config: Config) -> dict[str, Any]:
        steps = [self._entry(number, *x) for number, x in enumerate(config.explained(), 1)]
        data: dict[str, Any] = {"steps": steps}
        if isinstance(config.choice, int):
            data = {"some_of": steps, "count": config.choice}
        elif config.choice is not None:
            data = {"one_of": steps, "weights": self._value(config.choice.weights)}
        data |= {name: self._value(getattr(config, name) or None) for name in _SETTINGS}
        if config.skeleton is not None:
            data["skeleton"] = data["skeleton"]["skeleton"]
        return {name: x for name, x in data.items() if x is not None}

    def _entry(self, number: int, step: AugmentationStep, reason: str) -> dict[str, Any]:
        with errors_within(f"step {number} ({step_name(step.fn)})"):
            extras = {"prob": self._value(step.prob)} | ({"reason": reason} if reason else {})
            if extras["prob"] == 1:
                del extras["prob"]
            if isinstance(step.fn, Nested):
                return extras | self._pipeline(step.fn.config)
            name, arguments = self._call(step)
            if clashes := arguments.keys() & {*_STEP_KEYS}:
                raise ValueError(f"a file cannot hold arguments that are called {sorted(clashes)}")
            return {"step": name} | extras | _converted(arguments, self._value)

    def _call(self, step: AugmentationStep) -> tuple[str, Mapping[str, Any]]:
        fn = step.fn
        if id(fn) in self._names or not isinstance(fn, functools.partial):
            return self._name(fn), step.kwargs
        if fn.func is BUILT_IN_STEPS["retarget"]:
            return self._name(fn.keywords["retargeter"]), step.kwargs
        # Among a step's kwargs, a function would be taken for a sampler.
        if fn.args or any(map(callable, fn.keywords.values())):
            return self._name(fn), step.kwargs
        return self._name(fn.func), given_keywords(step)

    def _name(self, value: Any) -> str:
        if id(value) not in self._names:
            name = getattr(value, "__name__", "")
            if not name.isidentifier() or name in self._names.values():
                raise ValueError(
                    f"this {type(value).__name__} has no name of its own; "
                    "pass custom={'a_name': it} to save and to load"
                )
            self._names[id(value)] = name
        return self._names[id(value)]

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, jax.Array | np.ndarray):
            if is_traced(value) or value.dtype.name not in _DTYPES:
                raise ValueError(f"an array must be concrete, and one of {_DTYPES}")
            return {value.dtype.name: value.tolist()}
        if tag := next((tag for tag, kind in _RECORDS.items() if type(value) is kind), None):
            return {tag: self._fields(value)}
        if isinstance(value, list | tuple):
            return [*map(self._value, value)]
        if isinstance(value, dict):
            return {"dict": _converted(value, self._value)}
        return {"custom": self._name(value)}

    def _fields(self, record: Any) -> Any:
        if isinstance(record, Skeleton):
            for name in READY_SKELETONS:
                if ready_skeleton(name) == record:
                    return name
        fields = record._asdict() if isinstance(record, Origin) else vars(record)
        names = (
            fields if isinstance(record, Origin) else (x.name for x in dataclasses.fields(record))
        )
        values = {name: self._value(fields[name]) for name in names if fields[name] is not None}
        if isinstance(record, Choice) and isinstance(values["values"], list) and len(values) == 1:
            return values["values"]
        return [*values.values()] if isinstance(record, Uniform | Normal) else values


class Reader:
    def __init__(self, pipeline: Any, custom: Custom) -> None:
        self._pipeline_type, self._custom = pipeline, _by_name(custom)

    def document(self, data: Any) -> Any:
        data = {"steps": data} if isinstance(data, list) else data
        if not isinstance(data, Mapping):
            raise ValueError(f"a pipeline is a mapping with `steps`, got {reprlib.repr(data)}")
        if (version := data.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"this mocax reads version {FORMAT_VERSION}, and got {version!r}")
        return self._pipeline({name: x for name, x in data.items() if name != "version"})

    def _pipeline(self, data: Mapping[str, Any]) -> Any:
        kind = _only_list(data)
        own = {"one_of": ["weights"], "some_of": ["count"]}.get(kind, [])
        for name in data:
            _require_known(name, [kind, *own, *_SETTINGS], "setting")
        entries = [self._entry(number, x) for number, x in enumerate(data[kind], 1)]
        steps, reasons = [x[0] for x in entries], tuple(x[1] for x in entries)
        with errors_within(kind):
            settings = self._settings(data)
            notes = settings.pop("notes", ())
            config = self._pipeline_type([], **settings).config._replace(
                steps=tuple(steps),
                choice=self._choice(kind, data),
                reasons=reasons if any(reasons) else (),
                notes=(notes,) if isinstance(notes, str) else tuple(map(str, notes)),
            )
            return self._pipeline_type.built(config)

    def _settings(self, data: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: data[name] for name in _SETTINGS if data.get(name) is not None}
        if "skeleton" in given:
            given["skeleton"] = {"skeleton": given["skeleton"]}
        if not isinstance(given.get("adaptive", False), bool):
            raise ValueError(f"adaptive must be true or false, got {given['adaptive']!r}")
        return _converted(given, self._value)

    def _choice(self, kind: str, data: Mapping[str, Any]) -> Choice | int | None:
        count = len(data[kind])
        if kind == "one_of":
            return Choice([*range(count)], self._value(data.get("weights")))
        if kind == "some_of" and not (
            type(data.get("count")) is int and 0 < data["count"] <= count
        ):
            raise ValueError(f"count must be a whole number from 1 to {count}")
        return data.get("count")

    def _entry(self, number: int, entry: Any) -> tuple[AugmentationStep, str]:
        entry = {"step": entry} if isinstance(entry, str) else entry
        is_named = isinstance(entry, Mapping) and "step" in entry
        with errors_within(f"step {number}" + (f" ({entry['step']})" if is_named else "")):
            if not (is_named or (isinstance(entry, Mapping) and entry.keys() & {*_LISTS})):
                raise ValueError(f"write it as `step: NAME`, got {reprlib.repr(entry)}")
            rest = {name: x for name, x in entry.items() if name not in _STEP_KEYS}
            if is_named:
                fn, kwargs = self._step(entry["step"]), _converted(rest, self._value)
            else:
                fn, kwargs = self._pipeline(rest), {}
            with errors_within("prob"):
                prob = self._value(entry.get("prob", 1.0))
            if is_named and entry["step"] not in self._custom:
                _check_arguments(fn, kwargs)
            return checked_step((fn, prob, kwargs)), str(entry.get("reason") or "")

    def _step(self, name: Any) -> Any:
        steps = {name: x for name, x in BUILT_IN_STEPS.items() if name != "retarget"} | self._custom
        hint = "; a file lists single steps and no recipes, and your own are passed as custom="
        return steps[_require_known(name, steps, "step", hint)]

    def _value(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._value, value))
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if not isinstance(value, Mapping) or len(value) != 1:
            raise ValueError(
                f"expected a plain value or a sampler such as {{uniform: [0, 1]}}, "
                f"got {reprlib.repr(value)}"
            )
        ((tag, fields),) = value.items()
        tag = _require_known(tag, [*_RECORDS, *_DTYPES, "dict", "custom"], "kind of value")
        if tag in _DTYPES:
            return np.array(fields, tag)
        if tag == "custom":
            return self._custom[_require_known(fields, self._custom, "name in custom=")]
        if tag == "dict":
            return _converted(fields, self._value)
        return self._record(_RECORDS[tag], fields)

    def _record(self, kind: Any, fields: Any) -> Any:
        if kind is Skeleton and isinstance(fields, str):
            return ready_skeleton(fields)
        if isinstance(fields, Mapping):
            return kind(**_converted(fields, self._value))
        if not isinstance(fields, list | tuple):
            raise ValueError(f"{kind.__name__} takes a list or a mapping, got {fields!r}")
        return kind(self._value(fields)) if kind is Choice else kind(*self._value(fields))


def _only_list(data: Mapping[str, Any]) -> str:
    kinds = [name for name in _LISTS if name in data]
    if len(kinds) != 1:
        raise ValueError(f"a pipeline has one list, called one of {_LISTS}; got the keys {[*data]}")
    if not isinstance(data[kinds[0]], list | tuple):
        raise ValueError(f"{kinds[0]} must be a list, such as [mirror, reverse_time]")
    return kinds[0]


def _require_known(name: Any, known: Iterable[str], what: str, hint: str = "") -> str:
    """The known name, in whatever letter case it was written."""
    names = {own.lower(): own for own in known}
    if isinstance(name, str) and (name in names.values() or name.lower() in names):
        return name if name in names.values() else names[name.lower()]
    close = difflib.get_close_matches(str(name)[:100].lower(), names, 1)
    hint = f"; did you mean {names[close[0]]!r}?" if close else hint or f"; there are {[*names]}"
    raise ValueError(f"{reprlib.repr(name)} is no known {what}{hint}")


def _check_arguments(fn: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
    """Catch what would otherwise show only on the first clip, or not at all."""
    traits = traits_of(fn)
    known = [x for x in [*traits.signature.parameters, "prob"][1:] if x not in ("key", "rig")]
    for name in sorted(kwargs.keys() - traits.rig_keywords):
        _require_known(name, known, "argument")
    for parameter in [*traits.signature.parameters.values()][1:]:
        name, kind = parameter.name, parameter.annotation
        if name not in kwargs:
            is_open = parameter.kind is not inspect.Parameter.VAR_KEYWORD and name not in _SUPPLIED
            if is_open and parameter.default is parameter.empty:
                raise ValueError(f"the argument {name} is missing")
            continue
        if name in (traits.rules or ()) and isinstance(kwargs[name], tuple):
            raise ValueError(f"{name} is one number; write a range as {{uniform: [low, high]}}")
        kinds = kind.__args__ if isinstance(kind, types.UnionType) else (kind,)
        is_plain = {*kinds} <= {bool, int, str, type(None)}
        if is_plain and type(kwargs[name]) not in kinds:
            wanted = getattr(kind, "__name__", kind)
            raise ValueError(f"{name} must be of type {wanted}, got {kwargs[name]!r}")
