"""The public names of this layer, which `mocax` imports when one is first used."""

from mocax.data.batch import Batch
from mocax.data.channel_writer import ChannelWriter
from mocax.data.channels.disk import Sparse
from mocax.data.channels.preprocessors import FramePreprocessor, SequencePreprocessor
from mocax.data.channels.store import StaleChannelError
from mocax.data.dataset import MotionDataset
from mocax.data.normalizer import Normalizer
from mocax.data.prepared.corpus import Corpus, load_preprocessed, preprocess_directory
from mocax.data.resident import Resident
from mocax.data.sample import Frame, Sample
from mocax.data.transforms import Compose, Drawn

__all__ = [
    "Batch",
    "ChannelWriter",
    "Compose",
    "Corpus",
    "Drawn",
    "Frame",
    "FramePreprocessor",
    "MotionDataset",
    "Normalizer",
    "Resident",
    "Sample",
    "SequencePreprocessor",
    "Sparse",
    "StaleChannelError",
    "load_preprocessed",
    "preprocess_directory",
]
