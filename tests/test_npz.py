"""Large arrays in `.npz` files are judged by their headers, before they are unpacked."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest

import mocax
from mocax.io.npz import Npz


def with_poses(path, shape, dtype, num_bytes):
    """An SMPL file whose poses have this header, and then so many zeros."""
    np.savez(path, trans=np.zeros((8, 3)), mocap_framerate=30)
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("poses.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(num_bytes))
    return path


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((400_000, 156), "|i1", "has 62,400,000 values, more than the limit"),
        ((100_000, 156), "<f8", "is cut off"),
        ((100,), "|O", "is pickled"),
    ],
)
def test_an_array_that_is_refused_is_not_unpacked(shape, dtype, cause, tmp_path):
    path = with_poses(tmp_path / "a.npz", shape, dtype, 62_400_000)
    for read in (mocax.load, mocax.from_smpl):
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=rf"a\.npz: its array 'poses' {cause}"):
                read(path)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 2**22


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_large_array_within_the_limit_is_read_whole_and_checked(write):
    file, poses = io.BytesIO(), np.arange(4000 * 156.0).reshape(-1, 156) % 7
    write(file, poses=poses)
    data = bytearray(file.getvalue())
    for source in (file, bytes(data)):
        np.testing.assert_array_equal(Npz(source)["poses"], poses)
    data[len(data) * 3 // 4] ^= 1
    with pytest.raises(ValueError, match="is damaged"):
        Npz(bytes(data))["poses"]
