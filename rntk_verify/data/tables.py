"""CSV and TSV files as people save them. pandas parses; this finds the header and the numbers."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from rntk_verify.data.columns import Table, has_role, is_missing

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(path: Path, header: bool | None) -> Table:
    """`header` says whether the first row that holds a number gives the columns' names."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text; save it as 'CSV UTF-8'") from error
    cells, delimiter = _cells(text)
    names, body = _header_and_body(cells, header, delimiter)
    columns = [_numbers_or_text(body[column]) for column in body]

    def check(numeric: list[int]) -> None:
        _require_one_decimal_mark(body.iloc[:, numeric], delimiter)

    return Table(names, columns, [f"line {index + 1}" for index in body.index], check)


def _cells(text: str) -> tuple[pd.DataFrame, str]:
    """The rows and columns that hold anything, as text. The last lines decide the delimiter."""
    lines = [line.strip(" ").removeprefix("# ") for line in text.replace("−", "-").split("\n")]
    filled = [line for line in lines if line.strip(' \t,;"')]
    if not filled:
        raise ValueError("it is empty")
    last = [re.sub(r'"[^"]*"', "", line) for line in filled[-3:]]
    marks = (mark for mark in "\t;," if 2 * sum(mark in line for line in last) > len(last))
    delimiter = next(marks, " ")
    frame = pd.read_csv(
        io.StringIO("\n".join(lines)),
        sep=delimiter,
        names=range(1 + max(line.count(delimiter) for line in filled)),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    used = frame.to_numpy() != ""
    return frame.loc[used.any(axis=1), used.any(axis=0)], delimiter


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _numbers_or_text(cells: pd.Series) -> np.ndarray:
    """Floats if all cells are numbers. Otherwise objects: a float or a text for each."""
    joined = "\0".join(texts := cells.tolist())
    if "," not in joined and "_" not in joined:  # Python would read 1_0 as ten.
        try:
            return np.array(texts, dtype=float)
        except ValueError:
            pass
    values = [float(cell.replace(",", ".")) if _is_number(cell) else cell.strip() for cell in texts]
    return np.array(values, dtype=object if str in map(type, values) else float)


def _header_and_body(
    cells: pd.DataFrame, header: bool | None, delimiter: str
) -> tuple[list[str] | None, pd.DataFrame]:
    """Rows without numbers at the top are titles, but for one that fills the columns."""
    rows = cells.to_numpy()
    start = next((i for i, row in enumerate(rows) if any(map(_is_number, row))), len(rows))
    if len(rows) - start < 2:
        raise ValueError("it must hold two or more rows of numbers")
    filled = (rows[start:] != "").any(axis=0)
    # Spaces cannot part empty columns, so words beyond the table are a title's.
    above = [row for row in rows[:start] if delimiter != " " or not any(row[~filled])]
    names = max(([cell.strip() for cell in row] for row in above), key=_as_header, default=[])
    if sum(map(bool, names)) < max(2, filled.sum() - 1):
        if header is None:
            header = _is_header(rows[start], rows[start + 1 :][:1000], cells.index[start] + 1)
        names = [cell.strip() for cell in rows[start]] if header else []
        start += header
    body = cells.iloc[start:]
    used = (body.to_numpy() != "").any(axis=0)  # A title may be wider than the table.
    if not names:
        return None, body.loc[:, used]
    if names[0] and not any(names[used.nonzero()[0][-1] :]) and _are_row_names(body.iloc[:, 0]):
        names = ["", *names[:-1]]  # R writes no name over them.
    used |= np.array(names) != ""
    return [name for name, keep in zip(names, used, strict=True) if keep], body.loc[:, used]


def _as_header(row: list[str]) -> tuple[int, bool]:
    """Of several rows of words, the header has the most different ones: units and groups repeat."""
    return len(set(row) - {""}), any(map(has_role, row))


def _are_row_names(first: pd.Series) -> bool:
    """Of the first column, under a row that is one word short."""
    values = _numbers_or_text(first)
    if values.dtype == object:
        return True
    if (values != values.round()).any() or not first.is_unique:
        return False
    if (np.diff(values) > 0).all():
        return True
    raise ValueError(
        f"the words above line {first.index[0] + 1} are one fewer than the columns; "
        "name each column, or remove them if they are a title"
    )


def _is_header(first: np.ndarray, rest: np.ndarray, line: int) -> bool:
    """Whether a first row that holds numbers names the columns, as pandas' 0, 1, 2 do."""
    words = [cell.strip() for cell in first if not _is_number(cell)]
    if any(word and has_role(word) for word in words):
        return True
    below = [_numbers_or_text(pd.Series(column)) for column in rest.T]
    numeric = [i for i, values in enumerate(below) if values.dtype == float]
    places = [i for i in numeric if _is_number(first[i])]
    if len(places) < 2:
        return False
    top, body = _numbers_or_text(pd.Series(first[places])), np.stack([below[i] for i in places], 1)
    whole, whole_below = (top == top.round()).all(), (body == body.round()).all(axis=1).mean() > 0.5
    steps = np.diff(top)
    ordered = (steps > 0).all() or (steps < 0).all()
    named = len(places) < len(numeric) and not any(map(is_missing, words))
    counts = [cell for cell in first if _is_number(cell)] == list(map(str, range(len(top))))
    if counts and (named or not whole_below):
        return True
    even = len(top) > 2 and np.allclose(steps, steps[0]) and np.ptp(np.diff(body[0])) > 0
    apart = len(body) > 2 and (abs(top - body.mean(axis=0)) > 4 * np.ptp(body, axis=0)).all()
    if apart or counts or (ordered and (named or even or (whole and not whole_below))):
        raise ValueError(f"line {line} could be a header or a point; pass --header or --no-header")
    return False


def _require_one_decimal_mark(cells: pd.DataFrame, delimiter: str) -> None:
    texts = cells.to_numpy().ravel().tolist()
    commas = [cell.strip() for cell in texts if "," in cell]
    points = [cell.strip() for cell in texts if "." in cell] if commas or delimiter == ";" else []
    if commas and points:
        raise ValueError(
            f"it has both {commas[0]} and {points[0]}; "
            "use one decimal mark and no thousands separators"
        )
    if (marked := commas or points) and all(map(_THOUSANDS.fullmatch, marked)):
        raise ValueError(
            f"{marked[0]} could have a decimal mark or a thousands separator; "
            "write it without doubt"
        )
