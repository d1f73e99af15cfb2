"""Running a preprocessor over a dataset, and deciding which entries to compute again.

Results go into new directories that nothing reads, and the manifest then switches to them all at
once. Their names follow from the preprocessor, so a run that was killed is found again.
"""

import dataclasses
import json
import shutil
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from mocax.base.messages import with_progress
from mocax.data.channels import disk
from mocax.data.channels.disk import Channel, directory_for, locked, publish, write_file
from mocax.data.channels.identity import identity_of, is_identity
from mocax.data.channels.preprocessors import (
    Preprocessor,
    derive,
    output_kinds,
    output_names,
    timed_by,
)
from mocax.data.channels.store import Store
from mocax.data.fields import Field
from mocax.data.sample import Sample

# Another machine, or another run on a GPU, rounds differently.
_ROUNDING = 1e-5
_MAKERS = "makers.json"


def run_preprocess(
    store: Store, preprocessor: Preprocessor, indices: Sequence[int], overwrite: bool | str
) -> None:
    if not isinstance(preprocessor, Preprocessor):
        raise TypeError(f"expected a Frame- or a SequencePreprocessor, got {preprocessor!r}")
    if overwrite not in (True, False, "stale"):
        raise ValueError(f"overwrite must be True, False or 'stale', got {overwrite!r}")
    names = list(output_kinds(preprocessor))
    with locked(store.home, *names):
        store.refresh()
        check_dependencies(store, names, preprocessor.input_keys)
        identity, todo, outdated = identity_of(preprocessor), indices, dict[str, set[str]]()
        if overwrite == "stale":
            todo, outdated = _what_is_stale(store, preprocessor, identity, indices)
        elif not overwrite:
            _refuse_existing(store, names, indices)
        if todo:
            _Run(store, preprocessor, identity, todo).finish(outdated)
        else:
            _record_later_identity(store, preprocessor, identity)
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


def _refuse_existing(store: Store, names: Sequence[str], indices: Sequence[int]) -> None:
    for name in names:
        if any(store.has_any(name, store.source.names[index]) for index in indices):
            raise FileExistsError(
                f"the channel {name!r} exists; pass overwrite=True to compute it again, "
                "or overwrite='stale' for just the clips where it is stale or missing"
            )


def _record_later_identity(store: Store, preprocessor: Preprocessor, identity: str | None) -> None:
    """Just checking one clip may have changed its attributes, as by loading a model."""
    if (afterwards := identity_of(preprocessor)) != identity:
        for name in store.channels.keys() & output_names(preprocessor):
            folder = disk.channel_folder(store.home, store.channels[name])
            _Makers.read(folder).after_run((), identity, afterwards).write(folder)


class _Run:
    def __init__(
        self, store: Store, preprocessor: Preprocessor, identity: str | None, todo: Sequence[int]
    ) -> None:
        self._store, self._preprocessor, self._todo = store, preprocessor, todo
        self._identity, names = identity, output_names(preprocessor)
        self._old = {name: store.channels[name] for name in names if name in store.channels}
        # A preprocessor with no identity must not take up what another left unfinished.
        run = identity or uuid.uuid4().hex, [x.directory for x in self._old.values()]
        self._new = {name: _channel(preprocessor, directory_for(name, run)) for name in names}
        for name, kind in output_kinds(preprocessor).items():
            self._new[name] = self._new[name].declaring(kind or self._declared_before(name))
        self._redone = {store.source.names[index] for index in todo}
        self._kept = {name: self._other_clips(name) for name in self._old}

    def finish(self, outdated: Mapping[str, Collection[str]]) -> None:
        """`outdated` has, for each channel, the clips whose entries must not be served again."""
        self._discard_unless_resumable()
        for index in with_progress(self._todo, "Preprocessing"):
            sample = _inputs_of(self._store, self._preprocessor, index)
            if not self._is_done(sample):
                self._write(sample)
        for name, clips in self._kept.items():
            for clip in clips:
                self._keep(name, clip, is_outdated=clip in outdated.get(name, ()))
        self._record_makers()
        publish(self._store.home, self._new)
        for name, channel in self._new.items():
            self._remove_others(name, channel)

    def _declared_before(self, name: str) -> Field | None:
        """What `declare_channel` said outlasts a run that gives the channel in the same form."""
        old = self._old.get(name)
        return old.declaration if old and old.form == self._new[name].form else None

    def _keep(self, name: str, clip: str, *, is_outdated: bool) -> None:
        folders = (self._folder(channels[name]) for channels in (self._old, self._new))
        old, new = (folder / (clip + disk.CLIP_SUFFIX) for folder in folders)
        shutil.rmtree(new, ignore_errors=True)
        if is_outdated:
            # An entry that no fingerprint leads to, so that the clip is reported as stale.
            disk.write_file(new / "outdated", b"")
        else:
            shutil.copytree(old, new)

    def _record_makers(self) -> None:
        afterwards = identity_of(self._preprocessor)
        for name, channel in self._new.items():
            makers = _Makers.read(self._folder(self._old[name])) if name in self._old else _Makers()
            makers.after_run(self._redone, self._identity, afterwards).write(self._folder(channel))

    def _other_clips(self, name: str) -> list[str]:
        """The entries of clips that this run leaves alone, which it must not lose."""
        old, new, folder = self._old[name], self._new[name], self._folder(self._old[name])
        if old.kind == "written":
            raise ValueError(f"{name!r} holds what a ChannelWriter wrote; see remove_channel")
        others = [clip for clip in disk.stored_clips(folder) if clip not in self._redone]
        is_redeclared = old.declaration not in (None, new.declaration)
        if others and (old.form != new.form or is_redeclared):
            raise ValueError(
                f"other clips hold {name!r} with another loader, kind or inputs; "
                "run it on the whole dataset, or see remove_channel"
            )
        if others:
            self._new[name] = dataclasses.replace(new, dtype=old.dtype, shape=old.shape)
        return others

    def _discard_unless_resumable(self) -> None:
        """Code that the preprocessor calls may have changed, so compute one clip again to see."""
        if not any(self._folder(channel).exists() for channel in self._new.values()):
            return
        samples = (_inputs_of(self._store, self._preprocessor, index) for index in self._todo)
        sample = next(filter(self._is_done, samples), None)
        if sample is None or not self._is_reproduced(sample):
            for channel in self._new.values():
                shutil.rmtree(self._folder(channel), ignore_errors=True)

    def _is_reproduced(self, sample: Sample) -> bool:
        paths, fresh = self._paths(sample), self._derive(sample)
        try:
            stored = {x: disk.read_entry(paths[x], self._new[x]) for x in fresh}
        except ValueError:
            return False
        return _same_values(fresh, stored)

    def _paths(self, sample: Sample) -> dict[str, Path]:
        return {name: self._store.entry(sample, channel) for name, channel in self._new.items()}

    def _is_done(self, sample: Sample) -> bool:
        return all(path.exists() for path in self._paths(sample).values())

    def _derive(self, sample: Sample) -> dict[str, Any]:
        try:
            values = derive(self._preprocessor, sample)
            for name, value in values.items():
                if isinstance(value, list) and self._new[name].loader == "npy":
                    raise ValueError(f"the frames of {name} differ in shape, which needs 'npys'")
                for row in value if self._new[name].loader == "bin" else ():
                    self._new[name] = disk.with_format(self._new[name], row)
        except Exception as error:
            error.add_note(f"while preprocessing {sample.name}")
            raise
        return values

    def _write(self, sample: Sample) -> None:
        # Before the call, which may change its inputs.
        paths = self._paths(sample)
        for name, value in self._derive(sample).items():
            shutil.rmtree(paths[name].parent, ignore_errors=True)
            disk.write_entry(paths[name], self._new[name], value)

    def _folder(self, channel: Channel) -> Path:
        return disk.channel_folder(self._store.home, channel)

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


def _what_is_stale(
    store: Store, preprocessor: Preprocessor, identity: str | None, indices: Sequence[int]
) -> tuple[list[int], dict[str, set[str]]]:
    """The `indices` to compute, and for each channel the clips that another preprocessor made."""
    names, todo, outdated = store.source.names, set[int](), {}
    for name in output_names(preprocessor):
        current, outdated[name] = _by_maker(store, preprocessor, identity, name)
        todo |= {i for i in indices if names[i] not in current or not _is_fresh(store, name, i)}
    return [index for index in indices if index in todo], outdated


def _inputs_of(store: Store, preprocessor: Preprocessor, index: int) -> Sample:
    sample, timing = store.base_sample(index), preprocessor.timestamps_from
    store.add(sample, [*preprocessor.input_keys, *([timing] if timing else [])])
    return sample


def _same_values(a: Any, b: Any) -> bool:
    """Whether two trees of arrays are equal but for rounding."""
    ours, theirs = jax.tree.leaves(a), jax.tree.leaves(b)
    return len(ours) == len(theirs) and all(map(_same_array, ours, theirs))


def _by_maker(
    store: Store, preprocessor: Preprocessor, identity: str | None, name: str
) -> tuple[set[str], set[str]]:
    """The clips whose entries this preprocessor surely made, and those that it surely did not."""
    if name not in store.channels:
        return set(), set()
    folder = disk.channel_folder(store.home, store.channels[name])
    makers, stored = _Makers.read(folder), set(disk.stored_clips(folder))
    known = stored & makers.clips.keys() if identity else set()
    own = {clip for clip in known if makers.clips[clip] == makers.maker(identity)}
    unknown = stored - known
    own, unknown = (
        set() if _gives_other_values(store, preprocessor, name, clips) else clips
        for clips in (own, unknown)
    )
    return own, stored - own - unknown


def _gives_other_values(
    store: Store, preprocessor: Preprocessor, name: str, clips: set[str]
) -> bool:
    """Compute one of `clips` again, since no identity covers libraries or the files it reads."""
    indices = (index for index, clip in enumerate(store.source.names) if clip in clips)
    index = next((index for index in indices if _is_fresh(store, name, index)), None)
    if index is None:
        return False

    def computed() -> Any:
        return derive(preprocessor, _inputs_of(store, preprocessor, index))[name]

    first = computed()
    if _same_values(first, store.sample(index, [name])[name]):
        return False
    # One that draws at random never repeats itself, changed or not.
    return _same_values(first, computed())


def _is_fresh(store: Store, name: str, index: int) -> bool:
    return store.has_any(name, store.source.names[index]) and not store.is_stale(name, index)


def _same_array(a: np.ndarray, b: np.ndarray) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    size = np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=_ROUNDING * size, equal_nan=True)


@dataclasses.dataclass(frozen=True)
class _Makers:
    """Which preprocessor made each of a channel's entries, where that is known.

    Attributes:
        clips: The identity of the preprocessor that made each clip's entry.
        later: For an identity that a preprocessor took on while it ran, as by loading a model or
            counting calls, the one that it started with.
    """

    clips: dict[str, str] = dataclasses.field(default_factory=dict)
    later: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / _MAKERS
        try:
            record = cls(**json.loads(path.read_bytes())) if path.exists() else cls()
            # Earlier releases hashed in another way, which says nothing about today's identities.
            return cls(
                {clip: x for clip, x in record.clips.items() if is_identity(x)}, record.later
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_file(folder / _MAKERS, json.dumps(vars(self)).encode())

    def maker(self, identity: str | None) -> str | None:
        return identity and self.later.get(identity, identity)

    def after_run(self, clips: Collection[str], before: str | None, after: str | None) -> Self:
        """The record once `clips` are made by a preprocessor with these two identities."""
        made, later = {x: y for x, y in self.clips.items() if x not in clips}, dict(self.later)
        if maker := self.maker(before):
            made |= dict.fromkeys(clips, maker)
            later[after or maker] = maker
        in_use = set(made.values())
        return type(self)(made, {x: y for x, y in later.items() if y in in_use and x != y})
