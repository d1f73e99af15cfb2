"""From a folder of files, or from clips in memory, to a dataset's `Source`.

The rest of `data` needs only `sources` and `options`, whatever formats a folder holds.
"""
