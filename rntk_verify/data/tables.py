"""CSV and TSV files as people save them. Where a file could mean two things, it is refused."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

LABEL_NAMES = ("label", "labels", "target", "class", "y")
_INDEX_NAMES = ("", "index", "id", "idx", "row", "#", "unnamed: 0")
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    cells: list[str]


def read_table(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The points, and the labels if the header names a column for them."""
    try:
        lines, delimiter = _lines(path.read_text(encoding="utf-8-sig"))
        names, body = _header_and_body(lines)
        columns = {name: [line.cells[index] for line in body] for index, name in enumerate(names)}
        label = _label_name(names)
        labels = None if label is None else _labels(columns.pop(label), body, label)
        _drop_index(columns, body)
        return _numbers(columns, body, delimiter), labels
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error


def _lines(text: str) -> tuple[list[Line], str]:
    """The lines that hold anything, less the columns that hold nothing. The last line decides the delimiter."""
    numbered = [(n, line.strip(" ")) for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]
    if not numbered:
        raise ValueError("it is empty")
    last = numbered[-1][1]
    delimiter = next((mark for mark in ("\t", ";", ", ", ",") if mark in last), " ")[0]
    lines = []
    for number, line in numbered:
        cells = next(csv.reader([line.removeprefix("# ")], delimiter=delimiter, skipinitialspace=True))
        lines.append(Line(number, [cell.strip().replace("−", "-") for cell in cells]))
    width = max(map(len, (line.cells for line in lines)))
    used = [any(index < len(line.cells) and line.cells[index] for line in lines) for index in range(width)]
    return [Line(n, [cell for cell, keep in zip(cells, used, strict=False) if keep]) for n, cells in lines], delimiter


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _header_and_body(lines: list[Line]) -> tuple[list[str], list[Line]]:
    """Lines without numbers at the top are titles, and the last of them is the header if it fills the columns."""
    start = next((i for i, line in enumerate(lines) if any(map(_is_number, line.cells))), len(lines))
    if len(lines) - start < 2:
        raise ValueError("it must hold two or more rows of numbers")
    first, width = lines[start].cells, len(lines[start + 1].cells)
    names = [cell.lower() for cell in lines[start - 1].cells] if start else []
    counting = [cell for cell in first if cell]
    if len(counting) > 1 and counting == list(map(str, range(len(counting)))) and len(names) < width - 1:
        if first[0] and all(cell.lstrip("-").isdigit() for line in lines[start:] for cell in line.cells):
            raise ValueError(f"line {lines[start].number} could be a header or a point; give the columns names")
        names, start = first, start + 1  # pandas numbers the columns that have no names
    if len(names) == width - 1 > 1:
        names = ["", *names]  # R writes no name over its row names.
    if sum(map(bool, names)) < max(2, width - 1):
        names = [f"column {index + 1}" for index in range(width)]
    for line in lines[start:]:
        if len(line.cells) != len(names):
            raise ValueError(f"line {line.number} has {len(line.cells)} fields, where {len(names)} are expected")
    if len(set(names)) < len(names):
        raise ValueError(f"line {lines[start - 1].number}, which is taken for the header, gives two columns one name")
    return names, lines[start:]


def _label_name(names: list[str]) -> str | None:
    """Beside a column x or z, y is a coordinate."""
    found = [name for name in LABEL_NAMES if name in names and not (name == "y" and {"x", "z"} & set(names))]
    if len(found) > 1:
        raise ValueError(f"the labels could be in {' or '.join(found)}; remove or rename one")
    return found[0] if found else None


def _labels(cells: list[str], body: list[Line], name: str) -> np.ndarray:
    if "" in cells:
        raise ValueError(f"line {body[cells.index('')].number} has no {name}")
    if all(map(_is_number, cells)):
        return np.array([cell.replace(",", ".") for cell in cells], dtype=float)
    return np.unique([unicodedata.normalize("NFKC", cell).casefold() for cell in cells], return_inverse=True)[1]


def _drop_index(columns: dict[str, list[str]], body: list[Line]) -> None:
    name, cells = next(iter(columns.items()))
    if name in _INDEX_NAMES:
        if cells[-1].lower() in ("", "total", "sum", "mean", "average"):
            raise ValueError(f"line {body[-1].number} looks like a summary and not a point; remove it")
        del columns[name]
    elif len(cells) > 2 and any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1)):
        raise ValueError(f"{name} counts the rows; name it 'index' to leave it out, or write 1.0 for 1 to keep it")


def _numbers(columns: dict[str, list[str]], body: list[Line], delimiter: str) -> np.ndarray:
    for name, cells in columns.items():
        for line, cell in zip(body, cells, strict=True):
            if not _is_number(cell):
                raise ValueError(f"line {line.number} has {cell!r} in {name}, which is no number, nor under 'label'")
    commas, points = ([cell for cells in columns.values() for cell in cells if mark in cell] for mark in ",.")
    if commas and points:
        raise ValueError(f"it has both {commas[0]} and {points[0]}; use one decimal mark and no thousands separators")
    marked = commas or (points if delimiter == ";" else [])
    if marked and all(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked):
        raise ValueError(f"{marked[0]} could have a decimal mark or a thousands separator; write it without doubt")
    whole = [name for name, cells in columns.items() if all(cell.lstrip("-").isdigit() for cell in cells)]
    if len(columns) > 2 and len(whole) == 1 and whole[0] in ("column 1", f"column {len(columns)}"):
        raise ValueError(f"only {whole[0]} has whole numbers, so it may be labels; add a header, with 'label' if so")
    return np.array([[cell.replace(",", ".") for cell in cells] for cells in columns.values()], dtype=float).T
