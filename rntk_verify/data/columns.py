"""What each column of a table is for. Where that is in doubt, the table is refused."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Key: TypeAlias = str | int  # a column's name, or its place counted from 1
LABEL_NAMES = ("label", "labels", "target", "class", "y")
_ID_NAME = re.compile(
    r"(?i:index|idx|row|#|nr?o?\.|name|unnamed: \d+|(.*[\W_])?(uu?)?id([\W_].*)?)|.*[a-z]I[dD]"
)
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}-\d\d|\d\d?:\d\d"
    r"|(\d\d?\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d)",
    re.IGNORECASE,
)
_NUMBER_WITH_UNIT = re.compile(r"\W*\d[\d\s.,'’]*\W*[^\W\d]{0,3}")
_SUMMARIES = ("", "total", "sum", "mean", "average")
_MISSING = ("na", "n/a", "null", "none", "?", "-")
_MOST_CLASSES = 100


class Table(NamedTuple):
    names: list[str] | None
    columns: list[np.ndarray]  # of floats, or of objects where any entry is text
    places: Sequence[str]  # what messages call each row
    check: Callable[[list[int]], None] = lambda numeric: None  # of the columns in use
    doubtful: bool = True  # whether numbers that look like labels or ids need the user's word


class Split(NamedTuple):
    points: np.ndarray
    labels: np.ndarray | None
    roles: dict[str, list[str]]


def has_role(name: str) -> bool:
    return name.lower() in LABEL_NAMES or any(p.fullmatch(name) for p in (_ID_NAME, _DATE_NAME))


def is_missing(word: str) -> bool:
    """Whether it stands in for a number, as a spreadsheet's #N/A does."""
    return word.lower() in _MISSING or word.startswith("#")


def table_of_frame(frame: Any) -> Table:
    """Of a pandas DataFrame, whose index is no column."""

    def values(column: Any) -> np.ndarray:
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        cells = column.astype(object).where(column.notna(), "")
        found = [float(cell) if isinstance(cell, int | float) else str(cell) for cell in cells]
        return np.array(found, dtype=object if str in map(type, found) else float)

    columns = [values(column) for _, column in frame.items()]
    return Table(list(map(str, frame.columns)), columns, [f"row {i}" for i in frame.index])


@dataclass(eq=False)
class _Column:
    place: int
    name: str | None  # None in a table without a header
    values: np.ndarray

    def __str__(self) -> str:
        return self.name or f"column {self.place}"

    @property
    def key(self) -> str:
        return repr(self.name) if self.name else str(self.place)

    @cached_property
    def words(self) -> list[str]:
        texts = self.values if self.values.dtype == object else ()
        return [value for value in texts if isinstance(value, str)]

    @property
    def is_text(self) -> bool:
        return 2 * sum(map(bool, self.words)) > len(self.values)

    @property
    def is_empty(self) -> bool:
        return len(self.words) == len(self.values) and not any(self.words)

    @property
    def has_units(self) -> bool:
        return all(map(_NUMBER_WITH_UNIT.fullmatch, self.words))

    @cached_property
    def whole(self) -> bool:
        return not self.words and bool((self.values == self.values.round()).all())

    @cached_property
    def classes(self) -> np.ndarray:
        """Each entry's place among the sorted, distinct entries."""
        if not self.words:
            return np.unique(self.values, return_inverse=True)[1]
        texts = [unicodedata.normalize("NFKC", str(value)).casefold() for value in self.values]
        texts = [" ".join(text.split()).rstrip(".") for text in texts]
        return np.unique(texts, return_inverse=True)[1]

    @property
    def distinct(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def is_id(self) -> bool:
        if self.place == 1 and self.name == "":
            return True
        named = bool(self.name and _ID_NAME.fullmatch(self.name))
        return named and (self.place == 1 or self.whole or bool(self.words))

    @property
    def is_date(self) -> bool:
        if self.name and _DATE_NAME.fullmatch(self.name):
            return True
        return self.is_text and all(_DATE.match(word) for word in self.words if word)

    @property
    def names_classes(self) -> bool:
        return self.is_text and self.distinct < len(self.values) and not self.has_units

    @property
    def numbers_classes(self) -> bool:
        return self.whole and 2 <= self.distinct <= min(_MOST_CLASSES, len(self.values) / 2)


def split_columns(
    table: Table, label: Key | None, ignore: Sequence[Key], keep: Sequence[Key]
) -> Split:
    """The coordinates and the labels. `label`, `ignore` and `keep` overrule what names suggest."""
    names: Sequence[str | None] = table.names or [None] * len(table.columns)
    columns = [
        _Column(i + 1, *pair) for i, pair in enumerate(zip(names, table.columns, strict=True))
    ]
    ignored, kept = ([_find(key, columns) for key in keys] for keys in (ignore, keep))
    target = None if label is None else _find(label, columns)
    for column in {*ignored} & {*kept, target} | {*kept} & {target}:
        raise ValueError(f"{column} is given two roles by --label, --ignore and --keep")

    undecided = [column for column in columns if column not in {target, *ignored, *kept}]
    ids = [column for column in undecided if column.is_id and not column.is_empty]
    for column in ids:
        if column.place == 1 and str(column.values[-1]).lower() in _SUMMARIES:
            raise ValueError(f"{table.places[-1]} looks like a summary and not a point; remove it")
    ignored += ids + [column for column in undecided if column.is_date]
    undecided = [column for column in undecided if column not in ignored]
    target = target or _label_column(undecided)
    ignored += [column for column in undecided if column.is_empty and column is not target]
    coordinates = [column for column in columns if column not in {target, *ignored}]
    if not coordinates:
        raise ValueError("no column is left for the coordinates")

    for column in coordinates:
        _require_numbers(column, table.places)
    numeric = [*coordinates, target] if target and not target.words else coordinates
    table.check([column.place - 1 for column in numeric])
    for column in numeric:
        _require_finite(column, table.places)
    for column in coordinates * table.doubtful:
        if column not in kept and (doubt := _doubt(column, coordinates, target is not None)):
            options = f"--label {column.key}, --ignore {column.key} or --keep {column.key}"
            raise ValueError(f"{column} {doubt}; pass {options}")
    roles = {
        "coordinates": list(map(str, coordinates)),
        "labels": [str(target)] if target else [],
        "ignored": [str(column) for column in columns if column in ignored],
    }
    points = np.stack([column.values for column in coordinates], axis=1)
    return Split(points, _labels(target, table.places) if target else None, roles)


def _find(key: Key, columns: list[_Column]) -> _Column:
    """By name, then by name in any case, then by place. Negative places count from the end."""
    text = str(key).strip()
    found = [column for column in columns if str(column) == text]
    found = found or [column for column in columns if str(column).casefold() == text.casefold()]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {text}; give its place, counted from 1")
    if not found and re.fullmatch(r"-?\d+", text) and 0 < abs(int(text)) <= len(columns):
        return columns[int(text) - (int(text) > 0)]
    if not found:
        known = ", ".join(map(str, columns[:12])) + ", …" * (len(columns) > 12)
        raise ValueError(f"it has no column {text!r}; give a place counted from 1, or: {known}")
    return found[0]


def _label_column(columns: list[_Column]) -> _Column | None:
    names = [(column.name or "").lower() for column in columns]
    # Beside a column x or z, y is a coordinate.
    known = [name for name in LABEL_NAMES if name != "y" or not {"x", "z"} & set(names)]
    found = [column for column, name in zip(columns, names, strict=True) if name in known]
    found = found or [column for column in columns if column.names_classes]
    if len(found) > 1:
        choices = " or ".join(map(str, found))
        raise ValueError(f"the labels could be in {choices}; pass --label, and --ignore the rest")
    return found[0] if found else None


def _require_numbers(column: _Column, places: Sequence[str]) -> None:
    if column.words:
        place = places[column.values.tolist().index(column.words[0])]
        options = f"--label {column.key} or " * column.is_text + f"--ignore {column.key}"
        raise ValueError(
            f"{place} has {column.words[0]!r} in {column}, which is no number; "
            f"mend it, or pass {options}"
        )


def _require_finite(column: _Column, places: Sequence[str]) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(column.values))):
        value = column.values[bad[0]]
        raise ValueError(f"{places[bad[0]]} has {value} in {column}, which is not finite")


def _doubt(column: _Column, coordinates: list[_Column], labelled: bool) -> str:
    """Why these numbers may be no coordinate, if there is a reason."""
    if not column.whole or len(values := column.values) < 3:
        return ""
    steps = np.diff(values)
    if (steps == 1).all() or (len(values) >= 8 and (steps > 0).all()):
        return "counts the rows"
    calendar = (abs(values - 2e7) < 1e6) & (values // 100 % 100 <= 12) & (values % 100 <= 31)
    if calendar.all() or any((abs(values / unit - 1.5e9) < 6e8).all() for unit in (1, 1e3)):
        return "may hold dates"
    unnamed = not column.name or column.name.isdigit()
    at_an_end = column in (coordinates[0], coordinates[-1])
    others = (other for other in coordinates if other is not column)
    if column.numbers_classes and not labelled and (unnamed or at_an_end):
        alone = not any(other.numbers_classes for other in others)
        return "has a few whole numbers, so it may be labels" * (alone or (unnamed and at_an_end))
    if unnamed and len(coordinates) > 2 and not any(other.whole for other in others):
        return "alone has whole numbers, so it may be labels or ids"
    shuffled = len(values) >= 8 and column.distinct == len(values) == np.ptp(values) + 1
    return "counts the rows, in another order" * bool(shuffled)


def _labels(column: _Column, places: Sequence[str]) -> np.ndarray:
    if column.is_empty:
        raise ValueError(f"{column} is empty; fill in the labels, or pass --ignore {column.key}")
    if "" in column.words:
        raise ValueError(f"{places[column.values.tolist().index('')]} has no {column}")
    if strays := _strays(column):
        place = places[column.values.tolist().index(strays[0])]
        raise ValueError(f"{place} has {strays[0]!r} in {column}, which is no number; mend it")
    return column.classes if column.words else column.values


def _strays(labels: _Column) -> list[str]:
    """The words that would turn measurements into classes, or a missing label into one."""
    if not labels.words or (labels.is_text and not labels.has_units):
        return []
    if labels.distinct > min(_MOST_CLASSES // 10, len(labels.values) / 2 + 1):
        return labels.words
    return [] if labels.is_text else list(filter(is_missing, labels.words))
