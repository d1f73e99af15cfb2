"""The methods that make one dataset from another."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

from mocax.data.captioning import Given, Swap, with_captions
from mocax.data.channels.store import Store
from mocax.data.copies import take_names
from mocax.data.dataset.core import DatasetCore
from mocax.data.feeding.captions import CodeBook, Encoder
from mocax.data.kinds import declared
from mocax.data.sample import Sample
from mocax.data.sides import with_label_pairs
from mocax.data.spans import SpanStore, window_runs
from mocax.data.splits import ntu_sides, split_source
from mocax.data.transforms import Output
from mocax.text import swap_sides


class Deriving(DatasetCore):
    """Subsets, windows, captions and transforms."""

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
        return self._subset([x for i, x in enumerate(self._indices) if keep(self.get(i))])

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
        source = self.store.source
        takes = take_names(source.names, has_mirror_copies=source.has_captions)
        splits = split_source(
            dataclasses.replace(source, names=takes), self._indices, fractions, by, cover, seed
        )
        return [self._subset([self._indices[place] for place in split]) for split in splits]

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
        sides = ntu_sides(self.names, protocol)
        return [self._subset([self._indices[place] for place in side]) for side in sides]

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
        self._require_clips()
        runs = window_runs(self.store.source, self._indices, num_frames, stride, keep_tail)
        return self._on_store(SpanStore(self.store, runs), range(len(runs.rows)), "windows")

    def with_captions(
        self,
        captions: Given | None = None,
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
        self._require_clips()
        dataset = copy.copy(self)
        if (captions, swap, encoding) != (None, None, None) or self._book is None:
            swap = swap or swap_sides
            store, indices = with_captions(self.store, self._indices, captions, swap, encoding)
            dataset = self._on_store(store, indices, "with_captions")
        dataset._book = CodeBook(dataset.store.source, dataset._indices, encode)
        return dataset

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
        return self._on_store(store, self._indices, "with_mirrored_labels")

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
        `FeatureSpec`, a `FramePreprocessor`, or a function that takes the whole `Sample` and
        returns it. `transform(channel, kind=...)` only declares what a channel holds.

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
        dataset = self if in_place else copy.copy(self)
        dataset._transforms = self._transforms.then(fn, channel, result, keep)
        return dataset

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
