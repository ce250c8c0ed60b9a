"""From a claim's declared inputs to cases: drawing, pinning, and the user's data."""

import inspect
import json
import typing
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify.data.files import Dataset
from rntk_verify.numerics.sphere import project_to_sphere
from rntk_verify.seeds import stream
from rntk_verify.verify.claims import Claim, call_with
from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.settings import parse_value
from rntk_verify.verify.stored_cases import DataRows

Case: TypeAlias = dict[str, Any]
_ANY_ARCHITECTURE = {"depth": 2, "branch_scale": 0.5}
FEW_EXAMPLES = 4  # Claims with no more are costly: they get random cases, and no shrinking.
_EFFORT = {
    Profile.QUICK: (1, 1),
    Profile.STANDARD: (5, 2),
    Profile.THOROUGH: (25, 4),
}  # for cheap and costly claims


@dataclass(frozen=True)
class by_profile:
    """An input that depends on the profile."""

    quick: Any
    standard: Any
    thorough: Any


@dataclass(frozen=True)
class Points:
    """Points from `source` or, under `--data`, `data_rows` of the user's, in at most `data_examples` cases."""

    source: Any
    data_rows: int | by_profile
    data_examples: int | None = None


class CaseSource:
    """The cases of one claim in one run."""

    def __init__(self, claim: Claim, options: Options, data: Dataset | None) -> None:
        self.claim, self.options = claim, options
        self.pins = {
            name: _pinned(claim, name, text)
            for name, text in options.settings.items()
            if name in claim.inputs
        }
        self.points = next(
            (source for source in claim.inputs.values() if isinstance(source, Points)), None
        )
        self.data = data.points if data and self.points else None
        self.labels = data.labels if data else None
        # A user's kernel or model has no depth or branch scale, so their cases do not show any.
        own = claim.accepts and getattr(options, claim.accepts)
        self.unused = {
            name: value for name, value in _ANY_ARCHITECTURE.items() if own and name in claim.inputs
        }
        if pinned := self.unused.keys() & self.pins.keys():
            raise UsageError(f"--set {min(pinned)} has no effect on your own {claim.accepts}")
        if self.data is not None:
            self.pins["dim"] = self.data.shape[1]

    @property
    def examples(self) -> int:
        limit = self.points.data_examples if self.points and self.data is not None else None
        examples = limit or self.claim.examples
        return examples * _EFFORT[Profile(self.options.profile)][examples <= FEW_EXAMPLES]

    @property
    def data_use(self) -> str:
        if self.points is None or self.data is None:
            return ""
        rows, total = self._resolve(self.points.data_rows), len(self.data)
        return (
            f"all {total} rows"
            if rows >= total
            else f"{rows} of {total} rows per case, subsampled by seed"
        )

    def strategy(self, fixed: Case) -> st.SearchStrategy[Case]:
        fixed = fixed | self.pins | self.unused

        @st.composite
        def drawn(draw: st.DrawFn) -> Case:
            case: Case = {}
            for name, declared in self.claim.inputs.items():
                source = fixed[name] if name in fixed else self._resolve(declared)
                while callable(source):
                    source = self._resolve(call_with(source, case))
                case[name] = draw(source) if isinstance(source, st.SearchStrategy) else source
            return {name: value for name, value in case.items() if name not in self.unused}

        return drawn()

    def arguments(self, case: Case, device: torch.device) -> Case:
        """The case as the claim receives it: tensors are copies on the device."""

        def materialise(value: Any) -> Any:
            if isinstance(value, DataRows):
                assert self.data is not None
                value = project_to_sphere(self.data[value.rows].double())
            return value.to(device, copy=True) if isinstance(value, Tensor) else value

        rows = next((value.rows for value in case.values() if isinstance(value, DataRows)), None)
        labels = None if rows is None or self.labels is None else self.labels[rows]
        return {
            name: materialise(value)
            for name, value in (case | self.unused | {"labels": labels}).items()
        }

    def could_draw(self, values: Case) -> bool:
        """Whether a stored case still fits the claim's inputs, the settings and the data."""
        rows = [
            value["rows"]
            for value in values.values()
            if isinstance(value, dict) and "rows" in value
        ]
        return (
            values.keys() == self.claim.inputs.keys() - self.unused.keys()
            and all(values.get(name, value) == value for name, value in self.pins.items())
            and all(self.data is not None and max(used) < len(self.data) for used in rows)
            and '"repr":' not in json.dumps(values)
        )

    def _resolve(self, source: Any) -> Any:
        if isinstance(source, by_profile):
            return getattr(source, self.options.profile)
        if not isinstance(source, Points):
            return source
        if self.data is None:
            return source.source
        total, count = len(self.data), self._resolve(source.data_rows)

        def subsample(index: int) -> DataRows:
            rng = stream(self.options.seed, self.claim.stream, "data", index)
            return DataRows(sorted(rng.choice(total, min(total, count), replace=False).tolist()))

        return st.integers(0, 2**20 if count < total else 0).map(subsample)


def _pinned(claim: Claim, name: str, text: object) -> Any:
    """The value of `--set name=text`, checked against the parameter's annotation if it has one."""
    if isinstance(claim.inputs[name], Points):
        raise UsageError(f"--set cannot give {name}; pass your points with --data")
    hints = inspect.get_annotations(claim.body, eval_str=True)
    for unpacked in [hint for hint in hints.values() if typing.get_origin(hint) is typing.Unpack]:
        hints |= typing.get_type_hints(typing.get_args(unpacked)[0], include_extras=True)
    return parse_value(name, str(text), hints.get(name), owner=claim.id)
