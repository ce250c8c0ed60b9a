import numpy as np
import pytest

import rntk_verify as rv

POINTS = [[0.5, -1.25, 3], [2, 0.125, 1e-3], [7.5, 8, -9.5]]
CLEAN = "0.5,-1.25,3\n2,0.125,1e-3\n7.5,8,-9.5\n"


def with_column(values, first=False):
    pairs = zip(CLEAN.splitlines(), values, strict=True)
    return "".join(f"{value},{line}\n" if first else f"{line},{value}\n" for line, value in pairs)


def read(text, tmp_path, encoding="utf-8"):
    (path := tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return rv.read_dataset(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "x,y,z\n" + CLEAN,
        '"a, m","b","c"\n' + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        "a;b;c\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "Measurements of 2024,,\n\nx,y,z\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "My points\n" + CLEAN,
        "# x,y,z\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        "0,1,2\n" + CLEAN,
        ",0,1,2\n" + with_column([0, 1, 2], first=True),
        "id,a,b,c\n" + with_column([17, 4, 99], first=True),
        "a,b,c\n" + with_column(['"1"', '"2"', '"3"'], first=True),
    ],
)
def test_files_as_people_save_them_give_the_clean_points(text, tmp_path):
    found = read(text, tmp_path)
    assert found.points.tolist() == POINTS and found.labels is None


@pytest.mark.parametrize(("header", "column"), [("a,b,c,Label", ["dog", "cat", "Dog"]), ("x1,x2,x3,y", [1, 0, 1])])
def test_labels_are_kept_apart(header, column, tmp_path):
    found = read(f"{header}\n{with_column(column)}", tmp_path)
    assert found.points.tolist() == POINTS and found.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,c\n", "two or more rows"),
        (CLEAN + "1,2\n", "line 4 has 2 fields"),
        (CLEAN.replace("-1.25", "n/a"), "line 1 has 'n/a'"),
        (CLEAN.replace("\n2,", "\n#DIV/0!,"), "line 2 has '#DIV/0!'"),
        (CLEAN.replace("0.125", ""), "line 2 has ''"),
        (CLEAN.replace("0.125", "NaN"), "not finite"),
        (with_column([1, 2, 3], first=True), "counts the rows"),
        (with_column([1, 0, 1]), "may be labels"),
        ("0,1,2\n3,4,5\n6,7,9\n", "header or a point"),
        ("1,250;2\n3;4,500\n", "thousands"),
        ('"1,250",2.5\n3,4\n', "one decimal mark"),
        ("id,a,b,c\n" + with_column(["p", "q", "Total"], first=True), "summary"),
        ("a,b,label,class\n" + with_column([1, 0, 1]), "label or class"),
    ],
)
def test_doubtful_files_name_the_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)


def test_other_encodings_are_named(tmp_path):
    with pytest.raises(ValueError, match="UTF-8"):
        read(CLEAN, tmp_path, "utf-16")


def test_npz(tmp_path):
    np.savez(path := tmp_path / "d.npz", POINTS)
    assert rv.read_dataset(path).points.tolist() == POINTS
    np.savez_compressed(path, X=POINTS, y=[1, 2, 3], note=[0])
    assert rv.read_dataset(path).labels.tolist() == [1, 2, 3]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="not a whole"):
        rv.read_dataset(path)
    for arrays, message in (
        ({"train": POINTS, "test": POINTS}, "name the points x"),
        ({"x": POINTS, "y": [1]}, "each of its 3 points"),
        ({"x": np.array([{}])}, "plain numbers"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            rv.read_dataset(path)
