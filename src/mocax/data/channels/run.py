"""Running a preprocessor over a dataset.

Results go into new directories that nothing reads, and the manifest then switches to them all
at once. Their names follow from the preprocessor, so a run that was killed is found again.
"""

import contextlib
import dataclasses
import inspect
import pickle
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from mocax.base.progress import with_progress
from mocax.data.channels import entries
from mocax.data.channels.manifest import Channel, directory_for, locked, publish
from mocax.data.channels.preprocessors import Preprocessor, derive, output_names, timed_by
from mocax.data.channels.store import Store
from mocax.data.sample import Sample


def run_preprocess(
    store: Store, preprocessor: Preprocessor, indices: Sequence[int], overwrite: bool | str
) -> None:
    if not isinstance(preprocessor, Preprocessor):
        raise TypeError(f"expected a Frame- or a SequencePreprocessor, got {preprocessor!r}")
    if overwrite not in (True, False, "stale"):
        raise ValueError(f"overwrite must be True, False or 'stale', got {overwrite!r}")
    names = output_names(preprocessor)
    with locked(store.home, *names):
        store.refresh()
        check_dependencies(store, names, preprocessor.input_keys)
        todo = _clips_to_do(store, names, indices, overwrite)
        if todo:
            _Run(store, preprocessor, names, todo).finish()
        store.refresh()


def check_dependencies(store: Store, outputs: Sequence[str], inputs: Sequence[str]) -> None:
    if taken := set(outputs) & store.base_sample(0).data.keys():
        raise ValueError(f"the dataset already has a label called {taken.pop()!r}")
    seen, pending = set(), list(inputs)
    while pending:
        if (name := pending.pop()) in outputs:
            raise ValueError(f"{name!r} cannot be derived from itself; give the result a new name")
        if name in store.channels and name not in seen:
            pending += store.channels[name].inputs
        seen.add(name)


def _clips_to_do(
    store: Store, names: Sequence[str], indices: Sequence[int], overwrite: bool | str
) -> list[int]:
    def has(name: str, index: int) -> bool:
        return store.has_any(name, store.source.names[index])

    if overwrite == "stale":
        return [i for i in indices if any(not has(x, i) or store.is_stale(x, i) for x in names)]
    for name in () if overwrite else names:
        if any(has(name, index) for index in indices):
            raise FileExistsError(
                f"the channel {name!r} exists; pass overwrite=True to compute it again, "
                "or overwrite='stale' for just the clips where it is stale or missing"
            )
    return list(indices)


class _Run:
    def __init__(
        self, store: Store, preprocessor: Preprocessor, names: Sequence[str], todo: Sequence[int]
    ) -> None:
        self._store, self._preprocessor, self._todo = store, preprocessor, todo
        self._old = {name: store.channels[name] for name in names if name in store.channels}
        identity = _identity(preprocessor), [x.directory for x in self._old.values()]
        self._new = {name: _channel(preprocessor, directory_for(name, identity)) for name in names}
        redone = {store.source.names[index] + entries.CLIP_SUFFIX for index in todo}
        self._kept = {name: self._other_clips(name, redone) for name in self._old}

    def finish(self) -> None:
        self._discard_unless_resumable()
        for index in with_progress(self._todo, "Preprocessing"):
            sample = self._inputs(index)
            if not self._is_done(sample):
                self._write(sample)
        for name, clips in self._kept.items():
            old, new = (self._folder(x[name]) for x in (self._old, self._new))
            for clip in clips:
                shutil.copytree(old / clip, new / clip, dirs_exist_ok=True)
        publish(self._store.home, self._new)
        for name, channel in self._new.items():
            self._remove_others(name, channel)

    def _other_clips(self, name: str, redone: set[str]) -> list[str]:
        """The entries of clips that this run leaves alone, which it must not lose."""
        old, new, folder = self._old[name], self._new[name], self._folder(self._old[name])
        if old.kind == "written":
            raise ValueError(f"{name!r} holds what a ChannelWriter wrote; see remove_channel")
        clips = (x.relative_to(folder).as_posix() for x in folder.rglob(f"*{entries.CLIP_SUFFIX}"))
        others = [clip for clip in clips if clip not in redone]
        if others and old.form != new.form:
            raise ValueError(
                f"other clips hold {name!r} with another loader or other inputs; "
                "run it on the whole dataset, or see remove_channel"
            )
        if others:
            self._new[name] = dataclasses.replace(new, dtype=old.dtype, shape=old.shape)
        return others

    def _discard_unless_resumable(self) -> None:
        """Code that the preprocessor calls may have changed, so compute one clip again to see."""
        if not any(self._folder(channel).exists() for channel in self._new.values()):
            return
        sample = next(filter(self._is_done, map(self._inputs, self._todo)), None)
        if sample is None or not self._is_reproduced(sample):
            for channel in self._new.values():
                shutil.rmtree(self._folder(channel), ignore_errors=True)

    def _is_reproduced(self, sample: Sample) -> bool:
        paths, frames = self._paths(sample), int(self._store.source.lengths[sample.index])
        fresh = self._derive(sample)
        try:
            stored = {x: entries.read_entry(paths[x], self._new[x], frames) for x in fresh}
        except ValueError:
            return False
        return _content(fresh) == _content(stored)

    def _paths(self, sample: Sample) -> dict[str, Path]:
        return {name: self._store.entry(sample, channel) for name, channel in self._new.items()}

    def _inputs(self, index: int) -> Sample:
        sample = self._store.base_sample(index)
        timing = self._preprocessor.timestamps_from
        self._store.add(sample, [*self._preprocessor.input_keys, *([timing] if timing else [])])
        return sample

    def _is_done(self, sample: Sample) -> bool:
        return all(path.exists() for path in self._paths(sample).values())

    def _derive(self, sample: Sample) -> dict[str, Any]:
        try:
            values = derive(self._preprocessor, sample)
            for name, value in values.items():
                if isinstance(value, list) and self._new[name].loader == "npy":
                    raise ValueError(f"the frames of {name} differ in shape, which needs 'npys'")
                for row in value if self._new[name].loader == "bin" else ():
                    self._new[name] = entries.with_format(self._new[name], row)
        except Exception as error:
            error.add_note(f"while preprocessing {sample.name}")
            raise
        return values

    def _write(self, sample: Sample) -> None:
        # Before the call, which may change its inputs.
        paths = self._paths(sample)
        for name, value in self._derive(sample).items():
            shutil.rmtree(paths[name].parent, ignore_errors=True)
            entries.write_entry(paths[name], self._new[name], value)

    def _folder(self, channel: Channel) -> Path:
        return entries.channel_folder(self._store.home, channel)

    def _remove_others(self, name: str, channel: Channel) -> None:
        """The directory that it replaced, and the drafts of runs that were given up."""
        written = directory_for(name, "written")
        for folder in self._folder(channel).parent.iterdir():
            if folder.stem == name and folder.name not in (channel.directory, written):
                shutil.rmtree(folder, ignore_errors=True)


def _channel(preprocessor: Preprocessor, directory: str) -> Channel:
    sources = preprocessor.input_keys if preprocessor.sources is None else preprocessor.sources
    return Channel(
        kind="preprocess",
        loader=preprocessor.output_loader,
        directory=directory,
        inputs=list(preprocessor.input_keys),
        sources=list(sources),
        timestamps_from=timed_by(preprocessor),
    )


def _identity(preprocessor: Preprocessor) -> object:
    """Its class and its settings. Where those cannot be told, nothing is resumed."""
    settings = {
        name: value
        for name, value in inspect.getmembers_static(preprocessor)
        if not name.startswith("_")
        and not inspect.isroutine(value)
        and not inspect.isdatadescriptor(value)
    }
    code = type(preprocessor).__qualname__
    # A class from an interactive prompt has no source.
    with contextlib.suppress(OSError, TypeError):
        code = inspect.getsource(type(preprocessor))
    try:
        return code, pickle.dumps(sorted(settings.items()))
    except (AttributeError, TypeError, pickle.PicklingError):
        return uuid.uuid4()


def _content(values: Any) -> list[Any]:
    return [(x.dtype, x.shape, x.tobytes()) for x in jax.tree.leaves(values)]
