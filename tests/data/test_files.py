import numpy as np
import pytest
import torch

import rntk_verify as rv

POINTS = np.arange(1, 25).reshape(4, 6)


@pytest.mark.parametrize(
    "array",
    [
        POINTS,
        POINTS.astype("uint8"),
        POINTS.astype(">f4"),
        POINTS.astype("f2"),
        np.asfortranarray(POINTS),
        POINTS.reshape(4, 2, 3),
    ],
)
def test_npy_in_any_layout_gives_the_same_points(array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    assert rv.read_dataset(tmp_path / "x.npy").points.tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{"a": 1}]), "plain numbers"),
        (np.array([["a", "b"]]), "real numbers"),
        (np.ones(5), "two or more points"),
        (np.ones((0, 3)), "two or more points"),
        (np.array([[1, 2], [0, 0]]), "row 1 .* all zeros"),
        (np.array([[1, 2], [3, 4], [np.nan, 1]]), "row 2 .* not finite"),
    ],
)
def test_bad_npy_names_its_cause(array, message, tmp_path):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ValueError, match=message):
        rv.read_dataset(tmp_path / "x.npy")


@pytest.mark.parametrize("kept", [0, 20, -8])
def test_truncated_npy_is_refused(kept, tmp_path):
    np.save(path := tmp_path / "x.npy", POINTS)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="not a whole"):
        rv.read_dataset(path)


def test_cifar_layout(tmp_path):
    with pytest.raises(ValueError, match=r"cifar-10-binary\.tar\.gz"):
        rv.read_dataset(tmp_path)
    record = bytes([7]) + bytes([10] * 1024) + bytes([20] * 1024) + bytes(range(32)) * 32
    (tmp_path / "data_batch_2.bin").write_bytes(2 * record)
    (tmp_path / "test_batch.bin").write_bytes(record)
    images, labels = rv.read_cifar(tmp_path)
    assert (
        labels.tolist() == [7, 7]
        and images[1, :, 5, 9].tolist() == [10, 20, 9]
        and images.dtype == torch.uint8
    )
    assert rv.read_dataset(tmp_path).points.shape == (3, 3072)
    for content, message in ((record[:-1], "cut short"), (bytes([10]) + record[1:], "label 10")):
        (tmp_path / "test_batch.bin").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            rv.read_dataset(tmp_path)
