import numpy as np
import pandas as pd
import pytest

import rntk_verify as rv

POINTS = [[0.5, -1.25, 3], [2, 0.125, 1e-3], [7.5, 8, -9.5]]
CLEAN = "0.5,-1.25,3\n2,0.125,1e-3\n7.5,8,-9.5\n"


def with_column(values, first=False):
    pairs = zip(CLEAN.splitlines(), values, strict=True)
    return "".join(f"{value},{line}\n" if first else f"{line},{value}\n" for line, value in pairs)


def read(text, tmp_path, encoding="utf-8", **options):
    (path := tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return rv.read_dataset(path, **options)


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


@pytest.mark.parametrize(
    ("header", "column"), [("a,b,c,Label", ["dog", "cat", "Dog"]), ("x1,x2,x3,y", [1, 0, 1])]
)
def test_labels_are_kept_apart(header, column, tmp_path):
    found = read(f"{header}\n{with_column(column)}", tmp_path)
    assert found.points.tolist() == POINTS and found.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,c\n", "two or more rows"),
        (CLEAN + "1,2\n", "line 4 has '' in column 3"),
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


X = np.random.default_rng(0).random((30, 3)).round(4)
CLASSES = np.arange(30) % 3
SPECIES = np.array(["setosa", "versicolor", "virginica"])[CLASSES]
DATES = pd.date_range("2024-01-20", periods=30)


def frame(names="abc", first=None, **last):
    return pd.DataFrame((first or {}) | dict(zip(names, X.T, strict=True)) | last)


@pytest.mark.parametrize(
    "table",
    [
        frame(first={"id": range(100, 130)}, label=CLASSES),
        frame(sample_id=np.arange(30) * 7 % 31, target=CLASSES),
        frame(first={"PassengerId": range(30), "when": DATES}, species=SPECIES),
        frame(first={"day": DATES.strftime("%d.%m.%Y")}, date=DATES.strftime("%Y%m%d"), y=CLASSES),
        frame(names=range(3), label=CLASSES),
        frame(names=[400, 450, 500], label=SPECIES),
        frame(names=["valid", "refractive_index", "grid"], kind=SPECIES),
    ],
    ids=lambda table: " ".join(map(str, table.columns)),
)
@pytest.mark.parametrize("index", [True, False])
def test_ids_dates_and_classes_are_no_coordinates(table, index, tmp_path):
    for found in read(table.to_csv(index=index), tmp_path), rv.read_dataset(table):
        assert found.points.tolist() == X.tolist() and found.labels.tolist() == CLASSES.tolist()
        assert found.columns["labels"] == [table.columns[-1]]


def test_iris_as_published(tmp_path):
    frame(species=SPECIES).to_csv(tmp_path / "iris.data", header=False, index=False)
    found = rv.read_dataset(tmp_path / "iris.data")
    assert found.points.tolist() == X.tolist() and found.columns["labels"] == ["column 4"]


@pytest.mark.parametrize(
    ("table", "header", "message", "options"),
    [
        (frame(first={"c0": CLASSES + 1}), False, "--label 1", {"label": 1}),
        (frame(c4=CLASSES * 1.0), False, "--label 4", {"label": -1}),
        (frame(quality=CLASSES), True, "--label 'quality'", {"label": "Quality"}),
        (frame(number=np.arange(30) * 2), True, "--ignore 'number'", {"ignore": "number"}),
        (frame(day=20240101 + CLASSES), True, "dates", {"ignore": ["day"]}),
        (frame(p=SPECIES, q=SPECIES), True, "p or q", {"label": "p", "ignore": ["q"]}),
        (frame(share=[f"{c}%" for c in CLASSES]), True, "no number", {"ignore": 4}),
        (frame(names=[400, 450, 500]), True, "--header", {"header": True}),
        (frame(names=[0.4, 0.5, 0.6]), True, "--header", {"header": True}),
        (frame(names=[311, 57, 208]), True, "--header", {"header": True}),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(table, header, message, options, tmp_path):
    text = table.to_csv(header=header, index=False)
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)
    assert read(text, tmp_path, **options).points.tolist() == X.tolist()


def test_wine_has_other_whole_columns_beside_its_class(tmp_path):
    wine = frame(first={"class": CLASSES + 1}, magnesium=np.arange(30) * 11 % 37 + 70)
    text = wine.assign(proline=wine.magnesium * 9).to_csv(header=False, index=False)
    with pytest.raises(ValueError, match="--label 1"):
        read(text, tmp_path)
    assert read(text, tmp_path, label=1).points.shape == (30, 5)
    assert read(text, tmp_path, keep=1).points.shape == (30, 6)


def test_a_first_row_of_numbers_can_be_declared_a_point(tmp_path):
    assert (
        len(read(frame(names=[1, 2, 3]).to_csv(index=False), tmp_path, header=False).points) == 31
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "d"}, "no column 'd'.* a, b, c"),
        ({"label": 0}, "from 1"),
        ({"label": 1, "ignore": "a"}, "two roles"),
    ],
)
def test_wrong_columns_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rv.read_dataset(frame(), **options)


def test_columns_of_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.c_[CLASSES, X])
    np.savez(tmp_path / "x.npz", x=X, digit=CLASSES)
    for name, label in ("x.npy", 1), ("x.npz", "digit"):
        found = rv.read_dataset(tmp_path / name, label=label)
        assert found.points.tolist() == X.tolist() and found.labels.tolist() == CLASSES.tolist()


@pytest.mark.parametrize(
    ("above", "delimiter"),
    [("Flower report", " "), ("# Exported: 2025-03-28", " "), ("a,b,", ","), (",,,x\na,b,c", ",")],
)
def test_a_short_row_of_words_costs_no_column(above, delimiter, tmp_path):
    assert read(f"{above}\n{CLEAN.replace(',', delimiter)}", tmp_path).points.tolist() == POINTS


def test_whole_numbers_under_a_short_row_of_words_are_in_doubt(tmp_path):
    with pytest.raises(ValueError, match="above line 2 are one fewer than the columns"):
        read("Flower report\n7 1 5\n2 8 3\n9 4 4\n", tmp_path)


@pytest.mark.parametrize("title", ["Flowers", "Flowers of our valley", "All flowers of our valley"])
def test_a_title_parted_by_spaces_is_not_the_header(title, tmp_path):
    found = read(f"{title}\n{frame(target=X[:, 0]).to_csv(sep=' ', index=False)}", tmp_path)
    assert found.points.tolist() == X.tolist() and found.labels.tolist() == X[:, 0].tolist()


PRICES = 1001 + 137 * np.arange(30)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{price:,}" for price in PRICES], "both 1,001 and"),
        ([f"${price}" for price in PRICES], r"line 2 has '\$1001' in target"),
        ([f"{price:,}".replace(",", "\xa0") for price in PRICES], "line 2 .* no number"),
        ([*CLASSES[:-1], "?"], r"line 31 has '\?' in target"),
        ([*CLASSES[:-1], "nan"], "line 31 has nan in target"),
        ("", "target is empty.*--ignore 'target'"),
    ],
)
def test_labels_are_not_misread(labels, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(frame(target=labels).to_csv(sep="\t", index=False), tmp_path)


@pytest.mark.parametrize("names", [["1st", "2nd", "3rd"], ["0", "1", "2+"], ["+", "-", "none"]])
def test_classes_may_look_like_numbers_or_like_missing_ones(names, tmp_path):
    text = frame(label=np.array(names)[CLASSES]).to_csv(index=False)
    assert read(text, tmp_path).labels.tolist() == CLASSES.tolist()


@pytest.mark.parametrize("ignore", [(), "note"])
def test_an_empty_column_keeps_its_name_and_its_place(ignore, tmp_path):
    text = frame(note="", grade=CLASSES).to_csv(index=False)
    found = read(text, tmp_path, label=5, ignore=ignore)
    assert found.points.tolist() == X.tolist() and found.labels.tolist() == CLASSES.tolist()
    assert found.columns["ignored"] == ["note"]


@pytest.mark.filterwarnings("error")
def test_an_infinite_cell_is_named_by_its_line(tmp_path):
    with pytest.raises(ValueError, match="line 3 has inf in a"):
        read("a,b\n1,0.5\ninf,1.5\n4,2.5\n", tmp_path)


def test_an_empty_column_of_ids_is_no_summary(tmp_path):
    assert read(frame(first={"id": ""}).to_csv(index=False), tmp_path).points.tolist() == X.tolist()
