"""`MotionDataset`, and the ways to open one."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from mocax.base.checks import check_count, check_natural
from mocax.data.channels.store import Store
from mocax.data.corpus.prepare import Corpus, load_preprocessed
from mocax.data.dataset.batching import Batching
from mocax.data.dataset.deriving import Deriving
from mocax.data.dataset.storing import Storing
from mocax.data.humanml3d import read_humanml3d
from mocax.data.reading.clips import DATASET_PEOPLE
from mocax.data.reading.labels import Classes, Labels, with_classes, with_encoding
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.sources import (
    HOME,
    Annotations,
    source_of_annotations,
    source_of_clips,
    source_of_folder,
)
from mocax.features.describe import DEFAULT_STREAMS
from mocax.features.spec import FeatureSpec
from mocax.motion.scene import Motion
from mocax.pipeline.pipeline import AugmentationPipeline

_PEER_TEMPORAL = {"resample": "segments", "resample_deterministic": "segments_test"}


class MotionDataset(Deriving, Storing, Batching):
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
        **options: The folder options below, and any option of `mocax.load`. Here `representation`
            is "6d" by default, and `fps`, `up_axis` and `image_size` may also be functions of a
            clip's name that return None to leave a file as it is.

    Keyword Args:
        target_fps: Resample every clip to this many frames per second.
        target_world_up: Turn every clip so that this axis, such as "+y", points up.
        target_unit: Scale every clip to "m", "cm", "mm", "in" or a unit of this many metres.
        unit: The unit of the BVH files, or a function of a clip's name that gives it. It needs
            `target_unit`. By default it is inferred from the length of the legs.
        target_skeleton: Retarget every clip to this rig: a `Skeleton` with bones, a ready name such
            as "smpl22", one or several clips, or the path of a motion file. Each clip then has the
            target's bones, unit and up axis, and a label "rig" for the rig that it came from.
        joint_map: With `target_skeleton`, a dict from source joints to target joints, or a function
            of a clip's name that gives one or None. By default the joints are matched for you.
        find_floor: With `target_skeleton`, move a clip that hovers or is sunk onto height 0. It is
            on by default. Turn it off if some clips never touch the floor, as in swimming.
        center_root: Subtract each clip's first root position, including its height.
        file_pattern: Read only the files whose path below the folder matches this glob.
        filter_fn: Read only the clips for whose name this function returns True.
        skip_errors: Leave out files that are damaged, have another rig or lack a label. They are
            listed in a warning and in `skipped`.
        max_workers: The number of processes that parse files. By default there is one for each core
            if the folder holds at least 64 MiB.

    Attributes:
        seed: The seed that was given.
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
        **options: Any,
    ) -> None:
        labels = with_encoding(labels, encoding)
        source = source_of_folder(Path(folder), labels, classes, ReadOptions(**options))
        self._open(Store(source), keys, seed)

    @classmethod
    def from_clips(
        cls,
        clips: Iterable[Motion] | Mapping[str, Motion],
        *,
        labels: Labels | Sequence[Any] | None = None,
        classes: Classes | None = None,
        encoding: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Make a dataset from clips or scenes that are already in memory.

        Scenes with fewer people than the others are filled up with absent people.

        Args:
            clips: Clips or scenes of one rig and frame rate. A mapping gives their names. Otherwise
                they are called "clip 0", "clip 1" and so on.
            labels: A sequence with one label for each clip, or anything that the constructor takes.
            classes: The order of the classes, as in the constructor.
            encoding: The encoding of a CSV file of labels, as in the constructor.
            seed: The seed of shuffles, crops and random transforms.

        Returns:
            The dataset.

        Raises:
            ValueError: If the clips cannot share a batch, or a clip has no label.

        Example:
            >>> mocax.MotionDataset.from_clips([clip, clip], labels=["slow", "fast"]).classes()
            ['fast', 'slow']
        """
        source = source_of_clips(clips, with_encoding(labels, encoding), classes)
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
        **options: Any,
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
            **options: `skeleton`, `fps` and `dtype`, as in `mocax.from_pyskl`.

        Returns:
            The dataset. Its classes are those of the whole file, so all splits number them alike.

        Raises:
            TypeError: If `data` has neither form.
            ValueError: If the split is unknown, or an annotation is malformed.
        """
        options["num_people"] = check_count("num_people", num_people)
        source = source_of_annotations(data, split, **options)
        return object.__new__(cls)._open(Store(source), None, seed)
