"""The methods of a dataset that write to the disk."""

import os
from collections.abc import Iterable
from pathlib import Path

from mocax.data.channels.preprocessors import Preprocessor
from mocax.data.channels.run import run_preprocess
from mocax.data.corpus.prepare import Corpus, prepare_samples
from mocax.data.dataset.core import DatasetCore
from mocax.data.kinds import declared


class Storing(DatasetCore):
    """Stored channels and prepared files."""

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
        run_preprocess(self.store, preprocessor, self._indices, overwrite)

    def stale_channels(self) -> dict[str, list[str]]:
        """Find the stored channels that no longer fit their clips.

        Returns:
            A dict from the name of each such channel to the names of the clips where it is stale.
        """
        self.store.refresh()
        names = self.store.source.names
        stale = {
            channel: [names[i] for i in self._indices if self.store.is_stale(channel, i)]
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
        self._require_clips()
        if self._transforms.num_random:
            raise ValueError("a random transform would be drawn only once; add it after opening")
        samples, names = map(self.get, range(len(self))), None if keys is None else [*keys]
        return prepare_samples(samples, self.store.source, names, Path(path), overwrite)
