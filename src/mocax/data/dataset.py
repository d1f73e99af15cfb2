"""`MotionDataset`: the public face of everything in this folder."""

import copy
import dataclasses
import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from mocax.base.checks import check_count, check_natural
from mocax.base.messages import import_extra, listed
from mocax.data.batch import Batch
from mocax.data.captions import CodeBook, Encoder, GivenCaptions, Swap, with_captions
from mocax.data.channels.preprocessors import Preprocessor
from mocax.data.channels.run import run_preprocess
from mocax.data.channels.store import SpanStore, Store, window_spans
from mocax.data.fields import declared
from mocax.data.humanml3d import read_humanml3d
from mocax.data.prepared.corpus import Corpus, load_preprocessed, prepare_samples
from mocax.data.reading.arrays import ArrayReader
from mocax.data.reading.clips import DATASET_PEOPLE
from mocax.data.reading.labels import Classes, Labels, with_classes, with_encoding
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.sources import (
    HOME,
    Annotations,
    source_of_annotations,
    source_of_arrays,
    source_of_clips,
    source_of_folder,
)
from mocax.data.resident import Resident, make_resident
from mocax.data.sample import MOTION, Sample
from mocax.data.sampling import Epochs, Quotas, RepeatGuard, caption_places, weight_names
from mocax.data.serving import Samples
from mocax.data.sides import with_label_pairs
from mocax.data.splits import ntu_sides, split_source
from mocax.data.streaming import Stream, Windows
from mocax.data.transforms import Drawn, Output
from mocax.features.layouts import DEFAULT_STREAMS
from mocax.features.spec import FeatureSpec
from mocax.io.body_models import BodyModels
from mocax.io.keypoints import unmasked
from mocax.motion.scene import Motion
from mocax.pipeline.pipeline import AugmentationPipeline
from mocax.skeleton.ready import ready_skeleton
from mocax.skeleton.skeleton import Skeleton, require_skeleton
from mocax.text import swap_sides

_PYBVH_ML_TEMPORAL = {"resample": "segments", "resample_deterministic": "segments_test"}


class MotionDataset:
    """A folder of motion files as a training set, with labels, splits, transforms and batches.

    Every file is read once and held in memory. For a folder that does not fit, use
    `preprocess_directory` and `from_preprocessed`. All clips must have one rig, frame rate, up axis
    and unit, unless a `target_` option converts them.

    Indexing by position or by name gives a `Sample`, and a slice gives a smaller dataset. The
    dataset is also a Grain source.

    Args:
        folder: The folder, which is searched at any depth for BVH, FBX, glTF and SMPL files. If it
            has none, its NTU RGB+D, OpenPose and AlphaPose files are read as scenes.
        labels: The path of a CSV file, or a mapping or a function from a clip's name to its label.
            A dict in place of a label gives the clip several named labels.
        classes: The strings of the label "label", in the order that numbers them in a batch, or a
            dict of such lists by label. By default, all the values in `labels`, sorted.
        encoding: The encoding of the CSV file, such as "gbk". By default it is UTF-8, UTF-16 or
            Windows-1252.
        keys: The stored channels to put into each sample. By default, all of them.
        seed: The seed of shuffles, crops and random transforms.
        target_fps: Resample every clip to this many frames per second.
        target_world_up: Turn every clip so that this axis, such as "+y", points up.
        target_unit: Scale every clip to "m", "cm", "mm", "in" or a unit of this many metres.
        unit: The unit of the BVH files, or a function of a clip's name that gives it. It needs
            `target_unit`. By default it is inferred from the length of the legs.
        target_skeleton: Retarget every clip to this rig: a `Skeleton` with bones, a ready name such
            as "smpl22", a `Robot`, one or several clips, or the path of a motion file or a robot's
            model. Each clip then has the target's bones, unit and up axis, and a label "rig" for
            the rig that it came from.
        joint_map: With `target_skeleton`, a dict from source joints to target joints, or a function
            of a clip's name that gives one or None. By default the joints are matched for you.
        find_floor: With `target_skeleton`, move a clip that hovers or is sunk onto height 0. It is
            on by default. Turn it off if some clips never touch the floor, as in swimming.
        max_joint_speed: With a robot as `target_skeleton`, the most radians a second for a hinge.
        center_root: Subtract each clip's first root position, including its height.
        file_pattern: Read only the files whose path below the folder matches this glob.
        filter_fn: Read only the clips for whose name this function returns True.
        skip_errors: Leave out files that are damaged, have another rig or lack a label. They are
            listed in a warning and in `skipped`.
        max_workers: The number of processes that parse files. By default there is one for each core
            if the folder holds at least 64 MiB.
        representation: How to store the rotations, or None for positions alone.
        include_positions: Also carry `joint_pos`, or `node_pos`.
        position_space: "joint", or "node" to include the end sites.
        position_centering: "world", "skeleton" or "first", as in `mocax.load`.
        take: Read only this take of each FBX or glTF file. By default every take is a clip.
        fps: The true frame rate of files that state a wrong one. It may be a function of a clip's
            name, which returns None to leave a file as it is. So may `up_axis` and `image_size`.
            With a robot as `skeleton`, one number is the rate of its CSV files alone.
        root: Keep just this joint and those below it, such as one character of several.
        up_axis: The files' up axis, such as "+z", in place of the inferred one.
        lr_pairs: `(left, right)` joint names, in place of the inferred pairs.
        skeleton: A rig whose root, joint order, pairs, axes and feet every file is to have.
        num_joints: For SMPL files: 22, which is the default, or 24, 52 or 55.
        body_models: For SMPL files, which hold no bones: the models that give each actor's.
        num_people: For keypoints: the number of people in every scene, by default 2.
        image_size: For 2D keypoints: the `(width, height)` of their image.
        dtype: By default float32, or float64 under x64.

    Attributes:
        epoch: The current epoch. See `set_epoch`.

    Raises:
        ValueError: If a file cannot be read or has no label, or if the files differ in rig, frame
            rate, up axis or unit. The message names the files.
        KeyError: If `keys` names a channel that is not stored.

    Example:
        >>> dataset = mocax.MotionDataset("clips", labels={"walk": "legs", "wave": "arms"})
        >>> dataset.names
        ['walk', 'wave']
        >>> dataset["wave"]["label"], dataset[0]["motion"].representation
        ('arms', '6d')
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        labels: Labels | None = None,
        classes: Classes | None = None,
        encoding: str | None = None,
        keys: Iterable[str] | None = None,
        seed: int = 0,
        target_fps: float | None = None,
        target_world_up: str | None = None,
        target_unit: str | float | None = None,
        unit: str | float | Callable[[str], str | float | None] | None = None,
        target_skeleton: Any = None,
        joint_map: Any = None,
        find_floor: bool = True,
        max_joint_speed: float | None = None,
        center_root: bool = False,
        file_pattern: str = "*",
        filter_fn: Callable[[str], bool] | None = None,
        skip_errors: bool = False,
        max_workers: int | None = None,
        representation: str | None = "6d",
        include_positions: bool = False,
        position_space: str = "joint",
        position_centering: str = "world",
        take: str | int | None = None,
        fps: float | Callable[[str], float | None] | None = None,
        root: str | int | None = None,
        up_axis: str | Callable[[str], str | None] | None = None,
        lr_pairs: Iterable[Any] | None = None,
        skeleton: Skeleton | None = None,
        num_joints: int | None = None,
        body_models: BodyModels | None = None,
        num_people: int | None = None,
        image_size: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = ReadOptions.picked_from(locals())
        source = source_of_folder(Path(folder), with_encoding(labels, encoding), classes, options)
        self._open(Store(source), keys, seed)

    @classmethod
    def from_clips(
        cls,
        clips: Iterable[Motion] | Mapping[str, Motion],
        *,
        names: Iterable[str] | None = None,
        labels: Labels | Sequence[Any] | None = None,
        classes: Classes | None = None,
        encoding: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Make a dataset from clips or scenes that are already in memory.

        Scenes with fewer people than the others are filled up with absent people.

        Args:
            clips: Clips or scenes of one rig and frame rate. A mapping also gives their names.
            names: A name for each clip of a list. By default they are called "clip 0", "clip 1" and
                so on.
            labels: A sequence with one label for each clip, or anything that the constructor takes.
            classes: The order of the classes, as in the constructor.
            encoding: The encoding of a CSV file of labels, as in the constructor.
            seed: The seed of shuffles, crops and random transforms.

        Returns:
            The dataset.

        Raises:
            ValueError: If the clips cannot share a batch, a clip has no label, or the names are not
                one for each clip.

        Example:
            >>> mocax.MotionDataset.from_clips([clip, clip], labels=["slow", "fast"]).classes()
            ['fast', 'slow']
        """
        clips = clips if names is None else _by_name(clips, names)
        source = source_of_clips(clips, with_encoding(labels, encoding), classes)
        return object.__new__(cls)._open(Store(source), None, seed)

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        skeleton: Skeleton | str | None,
        *,
        layout: str = "tvc",
        labels: Any = None,
        lengths: Any = None,
        fps: float | None = None,
        names: Iterable[str] | None = None,
        classes: Classes | None = None,
        encoding: str | None = None,
        image_size: Any = None,
        up_axis: str | None = None,
        dtype: DTypeLike | None = None,
        seed: int = 0,
    ) -> Self:
        """Make a dataset from plain arrays of 3D or 2D keypoints, without copying them.

        Frames at the end in which nobody is seen are padding. A person is absent wherever they are
        all zeros, and joints are missing as in `mocax.from_keypoints`. Clips with nobody in them
        are left out, and listed in `skipped`. The dataset reads from `x`, so do not change it.

        Args:
            x: One padded array whose first axis runs over the N clips, or a list with an array for
                each clip. It may be a `np.memmap`.
            skeleton: The rig, or the name of a ready one such as "kinect25", or None.
            layout: The order of one clip's axes: "t" for time, "v" for joints, "c" for coordinates
                and, for scenes, "m" for people. Write "s" for "c" if a score follows the
                coordinates. The last axis may hold several of these, so (N, T, 150) fits "tmvc".
            labels: (N,) labels, (N, K) one-hot rows, a dict of (N,) columns such as "label" and
                "subject", or anything that `from_clips` takes.
            lengths: (N,) the number of real frames in each clip, if the padding is not zeros.
            fps: Frames a second.
            names: A name for each clip. By default they are called "clip 0", "clip 1" and so on.
            classes: The order of the classes, as in the constructor.
            encoding: The encoding of a CSV file of labels, as in the constructor.
            image_size: The `(width, height)` of the keypoints' image. A third number is then a
                score or a depth, as in `mocax.from_keypoints`.
            up_axis: A signed axis such as "+z". By default the skeleton's, or else it is inferred.
            dtype: The float type of the clips. By default float32, or float64 under x64.
            seed: The seed of shuffles, crops and random transforms.

        Returns:
            A dataset of scenes if the layout has people, and otherwise one of clips.

        Raises:
            ValueError: If a shape does not fit the layout or the skeleton, a value is infinite, or
                the labels, lengths or names are not one for each clip.

        Example:
            >>> x = np.zeros((4, 3, 300, 25, 2), np.float32)
            >>> x[:, :, :70, :, 0] = np.random.default_rng(0).normal(size=(4, 3, 70, 25))
            >>> dataset = mocax.MotionDataset.from_arrays(x, "kinect25", layout="ctvm")
            >>> dataset[0]["motion"].people.joint_pos.shape
            (2, 70, 25, 3)
        """
        if isinstance(x, str | os.PathLike | Mapping):
            raise TypeError(
                f"x must be an array or a list of arrays, got {type(x).__name__}; from an .npz "
                'file, pass one of its arrays, as in np.load(path)["x_train"]'
            )
        # A memmap is slower to slice than the plain array over the same memory.
        clips = list(np.asarray(unmasked(x)) if hasattr(x, "shape") else x)
        names = (f"clip {row}" for row in range(len(clips))) if names is None else names
        rig = ready_skeleton(skeleton) if isinstance(skeleton, str) else skeleton
        rig = None if rig is None else jax.device_get(require_skeleton(rig, "skeleton"))
        options = {"fps": fps, "image_size": image_size, "up_axis": up_axis, "dtype": dtype}
        reader, labels = ArrayReader(layout, rig, options), with_encoding(labels, encoding)
        source = source_of_arrays(_by_name(clips, names), reader, lengths, labels, classes)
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
        """Open a prepared file as a dataset. Only the frames that are asked for are read.

        If you set any of `layout`, `streams`, `temporal` or `target_length`, a `FeatureSpec` is
        added as the last transform, and samples get the channels "features" and "mask".

        Args:
            data: The path of a prepared file, or the `Corpus` from `load_preprocessed`.
            layout: The layout of that `FeatureSpec`, by default "flat".
            streams: Its streams, by default those of `FeatureSpec`.
            augmentation: A pipeline to add as the first transform.
            temporal: How the spec fixes the length. pybvh-ml's "resample" and
                "resample_deterministic" mean "segments" and "segments_test".
            target_length: The spec's `num_frames`.
            center_root: The spec's `center_root`.
            classes: Class lists to use in place of the file's own, as in the constructor.
            channels_from: A folder whose stored channels to use, such as the one that was prepared.
                By default they are kept beside the file.
            keys: The stored channels to put into each sample. By default, all of them.
            seed: The seed of shuffles, crops and random transforms.

        Returns:
            The dataset.

        Raises:
            ValueError: If the file is damaged, or is not a prepared file.

        Example:
            >>> corpus = mocax.preprocess_directory("clips", "opened.npz", overwrite=True)
            >>> mocax.MotionDataset.from_preprocessed("opened.npz").names
            ['walk', 'wave']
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
            temporal=_PYBVH_ML_TEMPORAL.get(temporal, temporal),
            center_root=center_root,
        )
        return dataset.transform(spec)

    @classmethod
    def from_humanml3d(
        cls,
        root: str | os.PathLike[str],
        split: str | None = None,
        *,
        min_rows: int = 40,
        max_rows: int | None = 199,
        mirror_copies: bool = False,
        skip_errors: bool = False,
        encoding: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Read a folder in the published layout of HumanML3D, with its captions.

        Each clip holds the positions of SMPL's 22 joints, in metres with Y up, at 20 frames per
        second. `FeatureSpec("humanml3d")` turns them, or any cut of them, into the stored rows of
        263 numbers. A caption with a time span gets a sample of its own, which is that span of the
        clip. By default the clips and spans are those that MDM trains on, and `skipped` lists the
        rest.

        Args:
            root: The folder that holds `texts/`, the split lists, and `new_joints/` or
                `new_joint_vecs/`.
            split: The list to read, such as "train" for `train.txt`. By default, all clips.
            min_rows: Leave out the clips and the spans that have fewer rows.
            max_rows: Leave out the clips that have more rows, with their spans. None keeps all.
            mirror_copies: Also read the stored mirror images, such as M000001. They are left out by
                default, because a pipeline that mirrors makes the same samples.
            skip_errors: Leave out bad files and caption lines, and list them in `skipped`.
            encoding: The encoding of the caption files and the list, as in the constructor.
            seed: The seed of shuffles, crops, captions and random transforms.

        Returns:
            The dataset. Use `with_captions(encode=...)` to tokenise or embed its captions.

        Raises:
            ValueError: If the layout is wrong, or a file or a line is bad. The message gives the
                file, the line and the cause of each fault.
        """
        most = sys.maxsize - 1 if max_rows is None else check_count("max_rows", max_rows)
        row_counts = range(check_natural("min_rows", min_rows), most + 1)
        store = read_humanml3d(Path(root), split, row_counts, mirror_copies, skip_errors, encoding)
        return object.__new__(cls)._open(store, None, seed)

    @classmethod
    def from_pyskl(
        cls,
        data: Annotations,
        split: str | None = None,
        *,
        num_people: int = DATASET_PEOPLE,
        seed: int = 0,
        skeleton: Skeleton | None = None,
        fps: float | None = None,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Make a dataset of scenes from the annotations of PYSKL or MMAction2.

        Those files are pickles, which mocax never opens, so load the file yourself. Annotations in
        which nobody is seen are left out, and listed in `skipped`.

        Args:
            data: The dict with the keys "annotations" and "split", or only the list of annotations.
            split: The name of one of the file's splits, such as "xsub_train". By default, all
                clips.
            num_people: The number of people in every scene.
            seed: The seed of shuffles, crops and random transforms.
            skeleton: The rig, as in `mocax.from_pyskl`.
            fps: The frame rate, which the annotations do not state.
            dtype: By default float32, or float64 under x64.

        Returns:
            The dataset. Its classes are those of the whole file, so all splits number them alike.

        Raises:
            TypeError: If `data` has neither form.
            ValueError: If the split is unknown, or an annotation is malformed.
        """
        count = check_count("num_people", num_people)
        options = {"num_people": count, "skeleton": skeleton, "fps": fps, "dtype": dtype}
        source = source_of_annotations(data, split, **options)
        return object.__new__(cls)._open(Store(source), None, seed)

    # --- Single samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, item: Any) -> Any:
        """Return a sample by its position or name, or a dataset for a slice or an array of rows."""
        if isinstance(item, slice):
            return self._with(indices=self._samples.indices[item])
        if np.ndim(item) == 1:
            rows = np.asarray(item) if len(item) else np.zeros(0, int)
            return self._subset(np.arange(len(self))[rows])
        if self._samples.is_random and not self._epochs.is_chosen and not isinstance(item, str):
            self._repeats.note(range(len(self))[item])
        return self.get(item)

    def __iter__(self) -> Iterator[Sample]:
        """Yield each sample. With random transforms or captions, each pass is a new epoch."""
        if self._samples.is_random:
            self._begin_epoch(self._unused_epoch())
        return _SampleIterator(functools.partial(self.get, epoch=self.epoch), len(self))

    def __repr__(self) -> str:
        return f"MotionDataset({len(self)} clips, seed={self.seed})"

    def get(self, item: int | str, epoch: int | None = None) -> Sample:
        """Return one transformed sample, as it is in a given epoch.

        Args:
            item: The clip's position in this dataset, or its name.
            epoch: The epoch, which decides the random draws. By default, the current one.

        Returns:
            A `Sample`. Changing it does not change the dataset.

        Raises:
            KeyError: If no clip has that name.
            IndexError: If the position is out of range.
            RuntimeError: If a transform needs JAX, in a process that was forked after JAX started.
        """
        return self._transformed(item, epoch)[0]

    def drawn(self, item: int | str, epoch: int | None = None) -> list[Drawn]:
        """Report what each random transform does to one sample.

        Args:
            item: The clip's position in this dataset, or its name.
            epoch: The epoch. By default, the current one.

        Returns:
            A list with one `Drawn` for each random transform, in order.
        """
        return self._transformed(item, epoch)[1]

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of single samples and of the next pass. Later passes count on from there.

        Use it to resume a run, or with a loader that only calls `dataset[i]`.

        Args:
            epoch: A whole number, from 0.
        """
        self.epoch = check_natural("epoch", epoch)
        self._epochs = Epochs(len(self.store.takes.source.names), self.epoch)

    # --- What it holds

    @property
    def seed(self) -> int:
        """The seed of shuffles, crops and random transforms."""
        return self._samples.seed

    @property
    def names(self) -> list[str]:
        """The name of each clip: its path below the folder, without the suffix."""
        return [self.store.source.names[index] for index in self._samples.indices]

    @property
    def skeleton(self) -> Skeleton | None:
        """The rig that all clips share, with the bones of one of them."""
        return self.store.source.skeleton

    @property
    def skipped(self) -> dict[str, str]:
        """The reason why each skipped file was left out, by name."""
        return dict(self.store.source.skipped)

    @property
    def caption_texts(self) -> list[str]:
        """All captions and their mirror images. Without an encoder, batches index this list."""
        return list(self._samples.book.texts) if self._samples.book else []

    def classes(self, channel: str = "label") -> list[Any]:
        """List the classes of a label. Batches encode string labels as indices into this list.

        Filters and splits do not change the list, so they all number the classes alike.

        Args:
            channel: The name of the label.

        Returns:
            The classes, sorted unless `classes=` gave another order.

        Raises:
            KeyError: If the dataset has no such label.
        """
        return self.store.source.classes_of(channel)

    # --- Datasets that are made from it

    def filter(self, keep: Callable[[Sample], Any]) -> Self:
        """Keep the clips that pass a test.

        Args:
            keep: A function that takes a transformed `Sample`, and returns True to keep it.

        Returns:
            A new dataset.

        Example:
            >>> mocax.MotionDataset("clips").filter(lambda sample: sample.name != "walk").names
            ['wave']
        """
        return self._subset(row for row in range(len(self)) if keep(self.get(row)))

    def split(
        self,
        fractions: Sequence[float],
        *,
        by: str | Callable[[str], Hashable] | None,
        seed: int = 0,
        cover: str | Iterable[str] | None = None,
    ) -> list[Self]:
        """Split the dataset so that no group, such as a subject, is in two parts.

        The windows and spans of one take always stay together. So do a clip and its stored copies,
        from `mocax augment` or from HumanML3D.

        Args:
            fractions: The share of the clips for each part. They must add up to 1.
            by: What defines a group: the name of a label such as "subject", or a function of a
                clip's name. With None, each take is a group of its own.
            seed: Chooses among the possible splits.
            cover: The labels whose classes should all be in every part, where the groups allow it.
                By default this is "label" or, if there is none, every label of strings or integers.
                Pass `()` to split by size alone.

        Returns:
            A list with a dataset for each fraction. Whole groups may not match the fractions
            exactly.

        Raises:
            ValueError: If the fractions do not add up to 1, or there are fewer groups than parts.

        Example:
            >>> train, test = mocax.MotionDataset("clips").split([0.5, 0.5], by=None)
            >>> len(train), len(test)
            (1, 1)
        """
        splits = split_source(self.store.source, self._samples.indices, fractions, by, cover, seed)
        return [self._subset(rows) for rows in splits]

    def ntu_split(self, protocol: str) -> list[Self]:
        """Split the dataset as one of the benchmarks of NTU RGB+D does, by the clips' names.

        The samples that the data set's authors list as missing or incomplete are left out.

        Args:
            protocol: "ntu60_xsub", "ntu60_xview", "ntu120_xsub" or "ntu120_xset". The first two
                leave out the actions after the 60th.

        Returns:
            A list of the training set and the test set.

        Raises:
            ValueError: If a clip's name does not have the form S001C002P003R002A013.
        """
        return [self._subset(rows) for rows in ntu_sides(self.names, protocol)]

    def windows(
        self, num_frames: int, stride: int | None = None, *, keep_tail: bool = False
    ) -> Self:
        """Cut every clip into windows, and make each window a sample. No frames are copied.

        A window has its clip's labels and captions, and a name such as "walk[32:96]". A clip that
        is shorter than `num_frames` gives one short window. Transforms that you add afterwards see
        each window on its own.

        Args:
            num_frames: The length of a window, in frames.
            stride: The number of frames from one window's start to the next. By default it is
                `num_frames`, so that windows do not overlap.
            keep_tail: If frames are left over, add one more window that ends with the clip.

        Returns:
            A new dataset.

        Raises:
            ValueError: If a function has already been added with `transform`.

        Example:
            >>> dataset = mocax.MotionDataset.from_clips({"walk": mocax.samples.walk(70)})
            >>> dataset.windows(32, keep_tail=True).names
            ['walk[0:32]', 'walk[32:64]', 'walk[38:70]']
        """
        self._samples.require_any()
        spans = window_spans(
            self.store.source, self._samples.indices, num_frames, stride, keep_tail
        )
        return self._on_store(SpanStore(self.store, spans), range(len(spans.takes)), "windows")

    def with_captions(
        self,
        captions: GivenCaptions | None = None,
        *,
        encode: Encoder | None = None,
        swap: Swap | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Give each clip captions that swap left and right whenever the clip is mirrored.

        A sample holds the list of its captions as "caption". A batch draws one of them for each
        row. A caption with a time span gets a sample of its own, which is that span of the clip.

        Args:
            captions: A folder with a text file for each clip, or a mapping or a function from a
                clip's name to a string or a list. An entry of a list is a string, or `(text, start,
                end)` with times in seconds. By default, the dataset's own label "caption".
            encode: A tokeniser or an embedding function. It is called now, on lists of up to 256
                texts, and returns an array with a row for each text, or a dict of such arrays. By
                default a caption's code is its index in `caption_texts`.
            swap: A function that returns the caption of the mirrored motion. The default is
                `mocax.text.swap_sides`, for English.
            encoding: The encoding of the caption files, such as "gbk". By default it is UTF-8,
                UTF-16 or Windows-1252.

        Returns:
            A new dataset.

        Raises:
            ValueError: If a clip has no caption, a line or a span is bad, or `encode` does not
                return rows of one shape.
            TypeError: If a caption is neither a string nor `(text, start, end)`.

        Example:
            >>> dataset = mocax.MotionDataset("clips")
            >>> dataset.with_captions({"walk": "walks", "wave": "waves left"}).caption_texts
            ['walks', 'waves left', 'waves right']
        """
        self._samples.require_any()
        dataset = self
        if (captions, swap, encoding) != (None, None, None) or self._samples.book is None:
            swap = swap or swap_sides
            store, indices = with_captions(
                self.store, self._samples.indices, captions, swap, encoding
            )
            dataset = self._on_store(store, indices, "with_captions")
        return dataset._with(book=CodeBook(dataset.store.source, dataset._samples.indices, encode))

    def with_mirrored_labels(self, pairs: Mapping[Any, Any], channel: str = "label") -> Self:
        """Declare pairs of classes that are exchanged whenever a clip is mirrored.

        English names with a side, such as "wave left" and "wave right", are paired without this.

        Args:
            pairs: A dict such as `{"jab": "cross"}`. Each pair holds in both directions, and a
                class that is paired with itself stays. Other classes are still paired by their
                names, unless the dict is empty: a mirror then changes no class.
            channel: The name of a label that holds strings or integers.

        Returns:
            A new dataset.

        Raises:
            ValueError: If a class is unknown, or is in two pairs.

        Example:
            >>> dataset = mocax.MotionDataset("clips", labels={"walk": "jab", "wave": "cross"})
            >>> dataset.with_mirrored_labels({"jab": "cross"})["walk"].other_sides
            {'label': 'cross'}
        """
        store = self.store.with_source(with_label_pairs(self.store.source, pairs, channel))
        return self._on_store(store, self._samples.indices, "with_mirrored_labels")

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
        """Add a transform, which runs whenever a sample or a batch is asked for.

        `transform(channel, fn)` applies `fn` to one channel. `transform(fn)` takes a pipeline, a
        `FeatureSpec`, a loader such as `mocax.recipes.CtrGcnInputs`, a `FramePreprocessor`, or a
        function that takes the whole `Sample` and returns it. A spec or a loader adds the channel
        "features". `transform(channel, kind=...)` only declares what a channel holds.

        A function with a parameter called `key` gets a JAX key, which follows from the dataset's
        seed, the epoch and the clip's index.

        Args:
            channel_or_fn: The name of the channel to read, or the transform itself.
            fn: The function, if the first argument names a channel.
            output: The channel for the result. By default the result replaces the channel it read.
            keep: If False, `output` is dropped after the last transform has run.
            per_frame: Whether the result has a row for each frame. It then follows the motion in
                time.
            kind: What the result holds, as in `MotionArrays.with_track`. It then follows the motion
                in time, in space and through a mirror.
            rate: For the kind "signal", its rows per second.
            in_place: Change this dataset instead of a copy.

        Returns:
            The dataset with the transform.

        Raises:
            TypeError: If the transform is not callable.
            ValueError: If `output`, `keep` or `kind` does not fit the form of the call.

        Example:
            >>> dataset = mocax.MotionDataset.from_clips([mocax.samples.walk(30)])
            >>> dataset = dataset.transform("motion", lambda x: x.root_pos[:, 1], output="height")
            >>> dataset[0]["height"].shape
            (30,)
        """
        channel, fn = (
            (channel_or_fn, fn) if isinstance(channel_or_fn, str) else (None, channel_or_fn)
        )
        result = Output(output, per_frame, declared(kind, rate))
        if fn is None and result.kind:
            fn = copy.copy
        transforms = self._samples.transforms.then(fn, channel, result, keep)
        dataset = self if in_place else copy.copy(self)
        return dataset._serve(dataclasses.replace(self._samples, transforms=transforms))

    # --- Batches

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
        keep_motion: bool = True,
    ) -> Any:
        """Stream batches from the host to the device. This needs the extra `mocax[grain]`.

        Each row of a batch is one window of one clip. The dataset's pipelines and feature specs
        then run on the whole batch. Every pass over the stream starts in a new epoch, with a new
        order, new windows and new random draws.

        Functions added with `transform` run in order on the thread that iterates, a few batches
        before those are handed out. An iterator's state must be restored with the same
        `num_workers`.

        Args:
            batch_size: The rows in a batch, summed over all processes.
            num_frames: The frames in each window. Shorter clips are padded. By default, the length
                of the longest clip.
            num_epochs: The number of epochs in one pass, or None for an endless pass. A batch may
                span two epochs.
            epoch: Start every pass in this epoch, so that all passes give the same batches.
            shuffle: Shuffle the clips anew in each epoch.
            crop: Where a window lies in its clip: "random", "center" or "start".
            weights: How the `len(self)` draws of an epoch are shared among the clips. None draws
                each clip once, and "frames" draws clips in proportion to their length. The name of
                a label draws its classes equally often. An array of shape (len(self),) gives each
                weight.
            drop_remainder: Drop a smaller last batch, which would cost another compilation.
            num_workers: The number of processes that read samples. They help only if the dataset
                has functions or stored channels. Your script then needs `if __name__ ==
                "__main__":`.
            sharding: A `NamedSharding` that lays the batch out over devices.
            keys: The channels to keep beside the motion. By default, all of them.
            keep_motion: Whether a batch holds the motion. If your step reads only the features,
                False saves the time and the memory of writing it.

        Returns:
            A `grain.IterDataset` of `Batch` objects. Its iterators have `get_state` and
            `set_state`.

        Raises:
            ValueError: If the weights are invalid, the batch does not divide among the shards, or a
                function added with `transform` follows a pipeline.

        Example:
            >>> (batch,) = mocax.MotionDataset("clips").stream(batch_size=2, num_frames=16)
            >>> batch.motion.root_pos.shape
            (2, 16, 3)
        """
        host, device = self._samples.for_batches(keys)
        if not keep_motion:
            device = dataclasses.replace(device, dropped=(*device.dropped, MOTION))
        shares = None if weights is None else host.shares(weights)
        windows = Windows(
            num_clips=len(self),
            seed=self.seed,
            shuffle=shuffle,
            num_frames=host.longest(self.epoch) if num_frames is None else num_frames,
            crop=crop,
            quotas=None if shares is None else Quotas(shares, self.seed),
        )
        stream = Stream(
            host,
            windows,
            device,
            batch_size=batch_size,
            num_epochs=num_epochs,
            drop_remainder=drop_remainder,
            num_workers=num_workers,
            sharding=sharding,
        )
        from mocax.data.prefetch import Passes  # It imports Grain, which is optional.

        if epoch is None:
            return Passes(stream, self._unused_epoch, self._begin_epoch)
        fixed = check_natural("epoch", epoch)
        return Passes(stream, lambda: fixed, lambda _: None)

    def resident(self, *, keys: Iterable[str] | None = None, mesh: Any = None) -> Resident:
        """Put the whole dataset on the device, so that a compiled step can draw its own batches.

        Functions added with `transform` run once, now. Pipelines and feature specs run on each
        batch.

        Args:
            keys: The channels to keep beside the motion. By default, all of them.
            mesh: A `jax.sharding.Mesh`. Each of its devices then gets a copy.

        Returns:
            A `Resident`.

        Raises:
            ValueError: If a function added with `transform` is random, or follows a pipeline.

        Example:
            >>> len(mocax.MotionDataset("clips").resident())
            2
        """
        host, device = self._samples.for_batches(keys)
        if host.transforms.num_random:
            raise ValueError("a random function would be drawn only once; put it in a pipeline")
        shares = {name: host.shares(name) for name in weight_names(self.store.source)}
        resident = make_resident(host.whole_table(self.epoch), device, shares)
        return jax.device_put(resident, mesh and NamedSharding(mesh, PartitionSpec()))

    def collate(self, samples: Sequence[Sample], num_frames: int | None = None) -> Batch:
        """Stack samples into a NumPy batch, for a data loader of your own.

        Args:
            samples: Samples of this dataset.
            num_frames: The frames in each row. Longer samples keep their first frames, and shorter
                ones are padded. By default, the length of the longest sample.

        Returns:
            A `Batch` on the host.

        Raises:
            ValueError: If the samples differ in their channels, or a channel cannot be stacked.

        Example:
            >>> dataset = mocax.MotionDataset("clips")
            >>> dataset.collate([dataset[0], dataset[1]], num_frames=16).motion.root_pos.shape
            (2, 16, 3)
        """
        table = self._samples.table_of(samples)
        count = table.longest if num_frames is None else check_count("num_frames", num_frames)
        epochs = np.array([sample.epoch for sample in samples])
        captions = 0 if table.captions is None else caption_places(self.seed, epochs, table.index)
        return table.cut(np.arange(len(samples)), count, caption_places=captions)

    def to_grain(self) -> Any:
        """Wrap the samples for a Grain pipeline of your own. Batch them with `collate`.

        Returns:
            A `grain.MapDataset` of samples, which makes new random draws in each epoch of a
            `repeat`.
        """
        self._begin_epoch(self._unused_epoch())
        rows = import_extra("grain", "grain").MapDataset.range(len(self))
        first, count = self.epoch, len(self)
        return rows.map_with_index(lambda position, row: self.get(row, first + position // count))

    # --- Writing to the disk

    def run_preprocess(self, preprocessor: Preprocessor, *, overwrite: bool | str = False) -> None:
        """Run a preprocessor on every clip, and store its results on the disk as channels.

        It sees the clips as they were read, before any transform. A run that was killed resumes
        where it stopped. Clips that are not in this dataset keep what they have.

        Args:
            preprocessor: A `FramePreprocessor` or a `SequencePreprocessor`.
            overwrite: True computes all clips again, and "stale" only those whose entry is stale,
                missing, or was made by a different preprocessor.

        Raises:
            FileExistsError: If a clip already has the channel, and `overwrite` is False.
            ValueError: If the clips came from memory or are windows, or a result has the wrong
                shape.
        """
        run_preprocess(self.store, preprocessor, self._samples.indices, overwrite)

    def stale_channels(self) -> dict[str, list[str]]:
        """Find the stored channels that no longer fit their clips.

        Returns:
            A dict from the name of each such channel to the names of the clips where it is stale.
        """
        self.store.refresh()
        names = self.store.source.names
        stale = {
            channel: [names[i] for i in self._samples.indices if self.store.is_stale(channel, i)]
            for channel in list(self.store.channels)
        }
        return {channel: clips for channel, clips in stale.items() if clips}

    def declare_channel(self, channel: str, kind: str | None, rate: float | None = None) -> None:
        """Record what a stored channel holds, for all clips, without computing it again.

        Args:
            channel: The name of a stored channel.
            kind: What it holds, as in `MotionArrays.with_track`. None removes the declaration.
            rate: For the kind "signal", its rows per second.

        Raises:
            KeyError: If no such channel is stored.
            ValueError: If a clip's values do not have the shape that `kind` needs.
        """
        self.store.declare(channel, declared(kind, rate))

    def remove_channel(self, channel: str) -> None:
        """Delete a stored channel from the disk, for all clips.

        Args:
            channel: The name of the channel.

        Raises:
            KeyError: If no such channel is stored.
        """
        self.store.remove(channel)

    def to_preprocessed(
        self,
        path: str | os.PathLike[str],
        *,
        keys: Iterable[str] | None = None,
        overwrite: bool = False,
    ) -> Corpus:
        """Write the transformed samples into a prepared file, one at a time.

        The file holds the clips or scenes with their tracks, the labels and captions, and the other
        channels with their kinds. It is written completely or not at all.

        Args:
            path: The file to write, such as "train.npz".
            keys: The channels to keep beside the motion. By default, all of them.
            overwrite: Replace the file if it exists.

        Returns:
            The new file, opened as a `Corpus`.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is False.
            ValueError: If a transform is random, or the samples differ in their channels or tracks.

        Example:
            >>> dataset = mocax.MotionDataset.from_clips({"walk": clip})
            >>> dataset.to_preprocessed("written.npz", overwrite=True)["filenames"]
            ['walk']
        """
        self._samples.require_any()
        if self._samples.transforms.num_random:
            raise ValueError("a random transform would be drawn only once; add it after opening")
        samples, names = map(self.get, range(len(self))), None if keys is None else [*keys]
        return prepare_samples(samples, self.store.source, names, Path(path), overwrite)

    # --- Internals

    @property
    def store(self) -> Store:
        """The clips, labels and stored channels, which all copies of this dataset share.

        :meta private:
        """
        return self._samples.store

    def _open(self, store: Store, keys: Iterable[str] | None, seed: int) -> Self:
        source, indices = store.source, range(len(store.source.names))
        book = CodeBook(source, indices, None) if source.has_captions else None
        self.epoch, self._epochs = 0, Epochs(len(store.takes.source.names))
        seed = check_natural("seed", seed)
        return self._serve(Samples(store, indices, store.checked_names(keys), seed, book))

    def _serve(self, samples: Samples) -> Self:
        self._samples, self._repeats = samples, RepeatGuard(len(samples))
        return self

    def _with(self, **changes: Any) -> Self:
        return copy.copy(self)._serve(dataclasses.replace(self._samples, **changes))

    def _subset(self, rows: Iterable[int]) -> Self:
        return self._with(indices=[self._samples.indices[row] for row in rows])

    def _on_store(self, store: Store, indices: Sequence[int], caller: str) -> Self:
        """A copy that reads the samples at `indices` of a store of the same takes."""
        if store.spans is not self.store.spans and self._samples.transforms.has_functions:
            raise ValueError(
                f"{caller} cuts the clips as they are read, so call it before transform; or "
                "write the transformed clips with to_preprocessed, and cut those"
            )
        return self._with(store=store, indices=indices)

    def _transformed(self, item: int | str, epoch: int | None) -> tuple[Sample, list[Drawn]]:
        epoch = self.epoch if epoch is None else check_natural("epoch", epoch)
        return self._samples.get(self._samples.index_of(item), epoch)

    def _unused_epoch(self) -> int:
        return self._epochs.first_unused(self._samples.spans.takes)

    def _begin_epoch(self, epoch: int) -> None:
        """Epochs are counted by take, so that windows that are cut anew each time move on too."""
        self.epoch, self._repeats = epoch, RepeatGuard(len(self))
        self._epochs.mark_used(self._samples.spans.takes, epoch)


class _SampleIterator(Iterator[Sample]):
    """Unlike `map`, it does not skip the sample that Ctrl-C interrupts. One that fails it does."""

    def __init__(self, get: Callable[[int], Sample], count: int) -> None:
        self._get, self._count, self._position = get, count, 0

    def __next__(self) -> Sample:
        if self._position == self._count:
            raise StopIteration
        try:
            sample = self._get(self._position)
        except Exception:
            self._position += 1
            raise
        self._position += 1
        return sample


def _by_name(clips: Any, names: Iterable[str]) -> dict[str, Any]:
    if isinstance(clips, Mapping):
        raise TypeError("a mapping of clips has its own names, so it takes no names=")
    if isinstance(names, str):
        raise TypeError(f"names must be a list with a name for each clip, got {names!r}")
    clips, names = list(clips), [str(name) for name in names]
    if len(names) != len(clips):
        raise ValueError(f"there are {len(names)} names for {len(clips)} clips")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"each clip needs a name of its own, and {listed(repeated)} is repeated")
    return dict(zip(names, clips, strict=True))
