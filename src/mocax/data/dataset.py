"""`MotionDataset`."""

import copy
import dataclasses
import functools
import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mocax.base.checks import check_count, check_natural
from mocax.base.extras import import_extra
from mocax.data.captioning import Given, Swap, with_captions
from mocax.data.channels.preprocessors import Preprocessor
from mocax.data.channels.run import run_preprocess
from mocax.data.channels.store import Store
from mocax.data.copies import take_names
from mocax.data.corpus.prepare import Corpus, load_preprocessed, prepare_samples
from mocax.data.epochs import Epochs
from mocax.data.feeding.batch import Batch
from mocax.data.feeding.captions import CodeBook, Encoder
from mocax.data.feeding.collate import collate, table_of_samples, table_of_store, table_of_takes
from mocax.data.feeding.device_steps import clip_key
from mocax.data.feeding.resident import Resident, make_resident
from mocax.data.feeding.streaming import Stream, Windows
from mocax.data.feeding.table import Table
from mocax.data.feeding.weighted import Quotas
from mocax.data.humanml3d import read_humanml3d
from mocax.data.kinds import declared
from mocax.data.reading.annotations import Annotations, source_of_annotations
from mocax.data.reading.classes import Classes, with_classes
from mocax.data.reading.keypoint_folder import DATASET_PEOPLE, survey_of
from mocax.data.reading.labels import Labels
from mocax.data.reading.memory import source_of_clips
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.survey import HOME, read_folder
from mocax.data.sample import MOTION, Sample
from mocax.data.sides import with_label_pairs
from mocax.data.spans import SpanStore, window_runs
from mocax.data.splits import ntu_sides, split_source
from mocax.data.transforms import Drawn, Output, Transforms
from mocax.data.weights import shares_of, weight_names
from mocax.features.spec import FeatureSpec
from mocax.features.vocabulary import DEFAULT_STREAMS
from mocax.motion.scene import Motion
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.skeleton.skeleton import Skeleton
from mocax.text import swap_sides

_PEER_TEMPORAL = {"resample": "segments", "resample_deterministic": "segments_test"}


class MotionDataset:
    """The clips of a folder of motion files, on one rig, held in memory. It is a Grain source.

    Args:
        folder: It is searched at any depth. If it has no file with bones, its NTU RGB+D, OpenPose
            and AlphaPose files are read, as scenes.
        labels: A CSV file; or a function of a clip's name, or a mapping, that gives its label or
            a dict of them.
        classes: The strings of "label" in the order that numbers them, or a dict of such lists
            by label. By default, every value that `labels` gives, sorted.
        keys: The stored channels to serve. By default all that there are.
        seed: With the epoch and a clip's index, it decides what random transforms draw.
        options: Those of `mocax.load`, with "6d" by default, and those for a folder, such
            as `target_fps`, or `target_skeleton`, which retargets files of any rigs to one.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        labels: Labels | None = None,
        classes: Classes | None = None,
        keys: Iterable[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        survey = survey_of(Path(folder), labels, classes, ReadOptions(**options))
        self._open(Store(read_folder(survey)), keys, seed)

    @classmethod
    def from_clips(
        cls,
        clips: Iterable[Motion] | Mapping[str, Motion],
        *,
        labels: Labels | Sequence[Any] | None = None,
        classes: Classes | None = None,
        seed: int = 0,
    ) -> Self:
        """A dataset of clips or of scenes that are in memory, by name or in order, as are `labels`.

        Scenes with fewer people than others are filled up with absent ones.
        """
        return object.__new__(cls)._open(Store(source_of_clips(clips, labels, classes)), None, seed)

    @classmethod
    def from_pyskl(
        cls,
        data: Annotations,
        split: str | None = None,
        *,
        num_people: int = DATASET_PEOPLE,
        seed: int = 0,
        **options: Any,
    ) -> Self:
        """A dataset of the scenes in a PYSKL or MMAction2 annotation file, which you have loaded.

        Args:
            data: The dict with "annotations" and "split", or just the list of annotations.
            split: One of the file's, such as "xsub_train". By default every clip is taken.
            num_people: How many people each scene has.
            options: `skeleton`, `fps` and `dtype`, as in `mocax.from_pyskl`.
        """
        options["num_people"] = check_count("num_people", num_people)
        source = source_of_annotations(data, split, **options)
        return object.__new__(cls)._open(Store(source), None, seed)

    @classmethod
    def from_preprocessed(
        cls,
        data: Corpus | str | os.PathLike[str],
        *,
        layout: str | None = None,
        streams: Sequence[str] | None = None,
        augmentation: AugmentationPipeline | None = None,
        temporal: str = "pad",
        target_length: int | None = None,
        center_root: bool = True,
        classes: Classes | None = None,
        channels_from: str | os.PathLike[str] | None = None,
        keys: Iterable[str] | None = None,
        seed: int = 0,
    ) -> Self:
        """A dataset that reads from a prepared file only what is asked for.

        `augmentation` is its first transform. Any of `layout`, `streams`, `temporal` and
        `target_length` adds a `FeatureSpec`, and so the channels "features" and "mask".
        `channels_from` is a folder whose stored channels to use, such as the one prepared.
        `classes` replaces the file's own class lists.
        """
        source = (data if isinstance(data, Corpus) else load_preprocessed(data)).source
        if classes is not None:
            source = with_classes(source, classes)
        if channels_from is not None:
            source = dataclasses.replace(source, home=Path(channels_from).resolve(True) / HOME)
        dataset = object.__new__(cls)._open(Store(source), keys, seed)
        if augmentation is not None:
            dataset = dataset.transform(augmentation)
        if (layout, streams, temporal, target_length) == (None, None, "pad", None):
            return dataset
        spec = FeatureSpec(
            DEFAULT_STREAMS if streams is None else streams,
            layout or "flat",
            num_frames=target_length,
            temporal=_PEER_TEMPORAL.get(temporal, temporal),
            center_root=center_root,
        )
        return dataset.transform(spec)

    @classmethod
    def from_humanml3d(
        cls,
        root: str | os.PathLike[str],
        split: str | None = None,
        *,
        mirror_copies: bool = False,
        skip_errors: bool = False,
        seed: int = 0,
    ) -> Self:
        """HumanML3D's clips with their captions: 22 joint positions, in metres, at 20 fps.

        A caption with a time span describes a sample of its own, which is that span of its clip.

        Args:
            root: The folder with `texts/`, `new_joints/` or `new_joint_vecs/`, and the lists.
            split: The list to read, such as "train" for `train.txt`. By default every clip.
            mirror_copies: Also read the stored mirror images, such as M000001. Leave them out
                if you mirror with a pipeline, which would count each clip twice.
            skip_errors: Leave out bad files and lines, and name them in `skipped`.

        Raises:
            ValueError: With the file, the line and the cause of each fault.
        """
        store = read_humanml3d(Path(root), split, mirror_copies, skip_errors)
        return object.__new__(cls)._open(store, None, seed)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, item: Any) -> Any:
        """A sample by its place or name, or a dataset of a slice."""
        if isinstance(item, slice):
            return self._subset(self._indices[item])
        if self._is_random and not self._epochs.is_chosen:
            _refuse_grain(caller=sys._getframe(1).f_globals.get("__name__", ""))
        return self.get(item)

    def __iter__(self) -> Iterator[Sample]:
        """Each sample in turn. With random transforms or captions, each pass is a new epoch."""
        if self._is_random:
            self._begin_epoch(self._unused_epoch())
        return map(functools.partial(self.get, epoch=self.epoch), range(len(self)))

    def __repr__(self) -> str:
        return f"MotionDataset({len(self)} clips, seed={self.seed})"

    def get(self, item: int | str, epoch: int | None = None) -> Sample:
        """The transformed sample, in `epoch` or else the current one."""
        return self._transformed(item, epoch)[0]

    def drawn(self, item: int | str, epoch: int | None = None) -> list[Drawn]:
        """What each random transform draws for that sample, found by drawing it again."""
        return self._transformed(item, epoch)[1]

    def set_epoch(self, epoch: int) -> None:
        """Go to `epoch`, for samples and for the next pass. Later passes count on from there."""
        self.epoch = check_natural("epoch", epoch)
        self._epochs = Epochs(len(self.store.takes.source.names), self.epoch)

    @property
    def names(self) -> list[str]:
        return [self.store.source.names[index] for index in self._indices]

    @property
    def skeleton(self) -> Skeleton | None:
        """The rig of every clip, with the bones of one of them."""
        return self.store.source.skeleton

    @property
    def skipped(self) -> dict[str, str]:
        """Why each file was left out, by name."""
        return dict(self.store.source.skipped)

    @property
    def caption_texts(self) -> list[str]:
        """The captions and their mirror images. With no encoder, batches hold indices into it."""
        return [] if self._book is None else list(self._book.texts)

    def classes(self, channel: str = "label") -> list[Any]:
        """A label's classes, which no filter changes. Batches encode strings as indices into it."""
        return self.store.source.classes_of(channel)

    def filter(self, keep: Callable[[Sample], Any]) -> Self:
        """The clips whose sample passes `keep`."""
        return self._subset([x for i, x in enumerate(self._indices) if keep(self.get(i))])

    def windows(
        self, num_frames: int, stride: int | None = None, *, keep_tail: bool = False
    ) -> Self:
        """A dataset with a sample for each window of each clip. No frames are copied.

        A window has its clip's labels, and a name such as "walk[32:96]". A clip that is too short
        gives one short window. Transforms that are added afterwards see each window.

        Args:
            num_frames: The length of a window.
            stride: How far apart windows start. By default they follow one another.
            keep_tail: Add a window that ends with the clip, if frames are left over.

        Raises:
            ValueError: If a function has been added with `transform` already.
        """
        self._require_clips()
        runs = window_runs(self.store.source, self._indices, num_frames, stride, keep_tail)
        return self._on_store(SpanStore(self.store, runs), range(len(runs.rows)), "windows")

    def with_captions(
        self,
        captions: Given | None = None,
        *,
        encode: Encoder | None = None,
        swap: Swap | None = None,
    ) -> Self:
        """A dataset whose batches draw a caption for each clip, with the sides that it shows.

        Args:
            captions: A folder with a text file for each clip; or a mapping or a function that gives
                a string or a list for a clip's name. An entry of the list may be `(text, start,
                end)`, in seconds. By default, the label "caption".
            encode: A tokeniser or an embedding. It gets lists of texts, now, and gives an array
                with a row for each, or a dict of such. By default, see `caption_texts`.
            swap: Gives a caption's mirror image. By default `mocax.text.swap_sides`.

        Raises:
            ValueError: If a clip has no caption, a line or a span is bad, or `encode` gives
                anything but rows of one shape.
        """
        self._require_clips()
        dataset = copy.copy(self)
        if captions is not None or swap is not None or self._book is None:
            store, indices = with_captions(self.store, self._indices, captions, swap or swap_sides)
            dataset = self._on_store(store, indices, "with_captions")
        dataset._book = CodeBook(dataset.store.source, dataset._indices, encode)
        return dataset

    def with_mirrored_labels(self, pairs: Mapping[Any, Any], channel: str = "label") -> Self:
        """A dataset in which the two classes of each pair are exchanged when a clip is mirrored.

        Args:
            pairs: Such as `{"wave left": "wave right"}`, which holds both ways.
            channel: A label of strings or of integers.

        Raises:
            ValueError: If a class is unknown, or is in two pairs.
        """
        store = self.store.with_source(with_label_pairs(self.store.source, pairs, channel))
        return self._on_store(store, self._indices, "with_mirrored_labels")

    def split(
        self,
        fractions: Sequence[float],
        *,
        by: str | Callable[[str], Hashable] | None,
        seed: int = 0,
        cover: str | Iterable[str] | None = None,
    ) -> list[Self]:
        """Datasets with about these shares of the clips, and each group in just one of them.

        A take's windows stay together. The copies that `mocax augment` writes stay with it too.

        Args:
            fractions: One share for each dataset. They add up to 1.
            by: A label such as "subject", a function of a clip's name, or None for no groups.
            seed: It decides which of the possible splits is made.
            cover: The labels whose classes must be on every side, where the groups allow it.
                By default "label" or, if there is none, every label of strings or integers.
        """
        source = self.store.source
        takes = take_names(source.names, has_mirror_copies=source.has_captions)
        splits = split_source(
            dataclasses.replace(source, names=takes), self._indices, fractions, by, cover, seed
        )
        return [self._subset([self._indices[place] for place in split]) for split in splits]

    def ntu_split(self, protocol: str) -> list[Self]:
        """The training set and the test set of one of NTU RGB+D's benchmarks, by the clips' names.

        `protocol` is "ntu60_xsub", "ntu60_xview", "ntu120_xsub" or "ntu120_xset". The first two
        leave out the actions after the 60th.
        """
        sides = ntu_sides(self.names, protocol)
        return [self._subset([self._indices[place] for place in side]) for side in sides]

    def transform(
        self,
        channel_or_fn: Any,
        fn: Callable[..., Any] | None = None,
        output: str | None = None,
        keep: bool = True,
        *,
        per_frame: bool = False,
        kind: str | None = None,
        rate: float | None = None,
        in_place: bool = False,
    ) -> Self:
        """A dataset that also applies `fn` to a channel, or with no channel to the whole sample.

        A function that names a `key` gets one. With a `kind` and no function, the channel is
        only declared.

        Args:
            output: The channel for the result. By default it replaces the one that was read.
            keep: False drops `output` once all transforms have run.
            per_frame: The result has a row for each frame, and follows the motion in time only.
            kind: What the result is, as in `MotionArrays.with_track`. It then follows the motion
                in time, in space and through a mirror.
            rate: For the kind "signal", its rows a second.
            in_place: Change this dataset, and not a copy.
        """
        channel, fn = (
            (channel_or_fn, fn) if isinstance(channel_or_fn, str) else (None, channel_or_fn)
        )
        result = Output(output, per_frame, declared(kind, rate))
        if fn is None and result.kind:
            fn = copy.copy
        dataset = self if in_place else copy.copy(self)
        dataset._transforms = self._transforms.then(fn, channel, result, keep)
        return dataset

    def run_preprocess(self, preprocessor: Preprocessor, *, overwrite: bool | str = False) -> None:
        """Store what `preprocessor` derives from each clip as it is read, before any transform.

        `overwrite="stale"` computes just what is stale or missing. A killed run resumes.
        """
        run_preprocess(self.store, preprocessor, self._indices, overwrite)

    def stale_channels(self) -> dict[str, list[str]]:
        """For each stored channel that is stale somewhere, the names of those clips."""
        self.store.refresh()
        names = self.store.source.names
        stale = {
            channel: [names[i] for i in self._indices if self.store.is_stale(channel, i)]
            for channel in list(self.store.channels)
        }
        return {channel: clips for channel, clips in stale.items() if clips}

    def declare_channel(self, channel: str, kind: str | None, rate: float | None = None) -> None:
        """Store what a stored channel holds, for all clips, without computing it again.

        `kind` and `rate` are those of `MotionArrays.with_track`. None takes a declaration back.
        """
        self.store.declare(channel, declared(kind, rate))

    def to_preprocessed(
        self,
        path: str | os.PathLike[str],
        *,
        keys: Iterable[str] | None = None,
        overwrite: bool = False,
    ) -> Corpus:
        """Write the transformed samples into a prepared file, one at a time, and open that.

        It holds the clips or scenes with their tracks, and the channels `keys` with their kinds.
        By default that is every channel. No transform may be random.
        """
        self._require_clips()
        if self._transforms.num_random:
            raise ValueError("a random transform would be drawn only once; add it after opening")
        samples, names = map(self.get, range(len(self))), None if keys is None else [*keys]
        return prepare_samples(samples, self.store.source, names, Path(path), overwrite)

    def remove_channel(self, channel: str) -> None:
        """Delete a stored channel, for all clips."""
        self.store.remove(channel)

    def collate(self, samples: Sequence[Sample], num_frames: int | None = None) -> Batch:
        """A NumPy batch of the first `num_frames` of each sample, for a loader of your own."""
        return collate(samples, num_frames, self.store.source.numbering, self._book, self.seed)

    def resident(self, *, keys: Iterable[str] | None = None, mesh: Any = None) -> Resident:
        """The channels `keys`, by default all, on the device or on each device of a `mesh`."""
        host, device = self._for_feeding(keys)
        if host._transforms.num_random:
            raise ValueError("a random function would be drawn only once; put it in a pipeline")
        source = self.store.source
        shares = {x: shares_of(x, source, self._indices) for x in weight_names(source)}
        resident = make_resident(host._whole_table(), device, shares)
        return jax.device_put(resident, mesh and NamedSharding(mesh, PartitionSpec()))

    def stream(
        self,
        batch_size: int,
        num_frames: int | None = None,
        *,
        num_epochs: int | None = 1,
        epoch: int | None = None,
        shuffle: bool = True,
        crop: str = "random",
        weights: Any = None,
        drop_remainder: bool = False,
        num_workers: int = 0,
        sharding: NamedSharding | None = None,
        keys: Iterable[str] | None = None,
    ) -> Any:
        """A `grain.IterDataset` of `Batch`es on the device. `batch_size` is that of all processes.

        A batch holds a window of `num_frames` of each clip, by default as many as the longest has.
        Each pass starts in a new epoch, with a new order and new draws, unless `epoch` fixes it.

        An epoch has each clip once. With `weights` it has as many draws, which are shared out by
        "frames", equally among the classes of a label, or by (len(self),) numbers.
        """
        host, device = self._for_feeding(keys)
        shares = None if weights is None else shares_of(weights, self.store.source, self._indices)
        windows = Windows(
            num_clips=len(self),
            seed=self.seed,
            shuffle=shuffle,
            num_frames=host._longest() if num_frames is None else num_frames,
            crop=crop,
            quotas=None if shares is None else Quotas(shares, self.seed),
        )
        stream = Stream(
            host._table,
            host._table_of_samples,
            windows,
            device,
            batch_size=batch_size,
            num_epochs=num_epochs,
            drop_remainder=drop_remainder,
            num_workers=num_workers,
            sharding=sharding,
        )
        from mocax.data.feeding.passes import Passes  # It imports Grain, which is optional.

        if epoch is None:
            return Passes(stream, self._unused_epoch, self._begin_epoch)
        fixed = check_natural("epoch", epoch)
        return Passes(stream, lambda: fixed, lambda _: None)

    def to_grain(self) -> Any:
        """A `grain.MapDataset` of the samples, which draws afresh in each epoch of a `repeat`."""
        self._begin_epoch(self._unused_epoch())
        rows = import_extra("grain", "grain").MapDataset.range(len(self))
        first, count = self.epoch, len(self)
        return rows.map_with_index(lambda position, row: self.get(row, first + position // count))

    @property
    def _is_random(self) -> bool:
        return bool(self._transforms.num_random or self._book)

    def _unused_epoch(self) -> int:
        return self._epochs.first_unused(self._takes())

    def _begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._epochs.mark_used(self._takes(), epoch)

    def _takes(self) -> Any:
        """Epochs are counted by take, so that windows that are cut anew each time move on too."""
        spans = self.store.spans
        return self._indices if spans is None else spans.rows[np.asarray(self._indices, np.intp)]

    def _open(self, store: Store, keys: Iterable[str] | None, seed: int) -> Self:
        source = store.source
        self.store, self.seed, self.epoch = store, check_natural("seed", seed), 0
        self._indices: Sequence[int] = range(len(source.names))
        self._transforms, self._epochs = Transforms(), Epochs(len(store.takes.source.names))
        self._keys = self.store.checked_names(keys)
        self._book = CodeBook(source, self._indices, None) if source.has_captions else None
        return self

    def _on_store(self, store: Store, indices: Sequence[int], caller: str) -> Self:
        """A copy that reads the samples at `indices` of a store of the same takes."""
        if store.spans is not self.store.spans and self._transforms.has_functions:
            raise ValueError(
                f"{caller} cuts the clips as they are read, so call it before transform; or "
                "write the transformed clips with to_preprocessed, and cut those"
            )
        dataset = self._subset(indices)
        dataset.store = store
        return dataset

    def _subset(self, indices: Sequence[int]) -> Self:
        dataset = copy.copy(self)
        dataset._indices = indices
        return dataset

    def _transformed(
        self, item: int | str, epoch: int | None, lot: int | None = None
    ) -> tuple[Sample, list[Drawn]]:
        index = self._index(item)
        epoch = self.epoch if epoch is None else check_natural("epoch", epoch)
        key = functools.partial(
            clip_key, epoch, index if lot is None else lot, np.uint32(self.seed)
        )
        sample = self.store.sample(index, self._keys)
        sample.epoch = epoch
        return self._transforms(sample, key)

    def _index(self, item: int | str) -> int:
        if not isinstance(item, str):
            return self._indices[operator.index(item)]
        index = self.store.source.indices.get(item)
        if index is None or index not in self._indices:
            raise KeyError(f"this dataset has no clip called {item!r}")
        return index

    def _require_clips(self) -> None:
        if not len(self):
            raise ValueError("this dataset has no clips")

    def _for_feeding(self, keys: Iterable[str] | None) -> tuple[Self, Any]:
        self._require_clips()
        host = copy.copy(self)
        host._transforms, device = self._transforms.split(keys)
        return host, device

    def _table(self) -> Table | None:
        """All the samples, none of them read, unless a transform or a channel must see each."""
        if self._transforms.steps:
            return None
        return table_of_store(self.store, self._indices, self._channel_names(), self._book)

    def _whole_table(self) -> Table:
        if table := self._table():
            return table
        if self.store.spans is None or self._transforms.steps:
            return self._table_of_samples(np.arange(len(self)), np.full(len(self), self.epoch))
        names = self._channel_names()
        return table_of_takes(self.store, self._indices, names, self._book, self._keys)

    def _table_of_samples(self, rows: np.ndarray, epochs: np.ndarray, lots: Any = None) -> Table:
        """`lots` stand in for the clips' indices in the keys of random transforms."""
        lots = [None] * len(rows) if lots is None else lots.tolist()
        samples = [x for x, _ in map(self._transformed, rows.tolist(), epochs.tolist(), lots)]
        return table_of_samples(samples, self.store.source.numbering, self._book)

    def _channel_names(self) -> list[str]:
        stored = self.store.channels if self._keys is None else self._keys
        return self._transforms.kept([*self.store.own_names, *stored])

    def _longest(self) -> int:
        if self._transforms.steps:
            return max(int(sample[MOTION].length) for sample in map(self.get, range(len(self))))
        return int(self.store.source.lengths[list(self._indices)].max())


def _refuse_grain(caller: str) -> None:
    """Grain asks a source for a row and never says in which epoch, so only its name shows it."""
    if caller.partition(".")[0] == "grain":
        raise ValueError(
            "Grain does not tell a source the epoch, so random transforms would draw the same in "
            "every epoch; use dataset.to_grain() in place of grain.MapDataset.source(dataset), "
            "or dataset.stream()"
        )
