"""From a claim's declared inputs to cases: drawing, pinning, and the user's data."""

import json
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify.seeds import new_seed, stream
from rntk_verify.verify.claims.declaration import FEW_EXAMPLES, Claim
from rntk_verify.verify.claims.inputs import Rows, by_profile, call_with, named_by
from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.search.exploration import examples_of, redrawn
from rntk_verify.verify.search.pins import pinned
from rntk_verify.verify.search.randomness import seeded_globals
from rntk_verify.verify.search.stored_cases import DataRows, restored, stored
from rntk_verify.verify.search.supplies import Supplies

Case: TypeAlias = dict[str, Any]
REPEAT = "draw no."  # In a case: it is evaluated once more, on other random numbers.
EVALUATIONS, COSTLY_EVALUATIONS = 2000, 256
_MORE_SAMPLES = {Profile.QUICK: 1, Profile.STANDARD: 10, Profile.THOROUGH: 100}
_EFFORT = {Profile.QUICK: (1, 1), Profile.STANDARD: (5, 2), Profile.THOROUGH: (25, 4)}


class CaseSource:
    """The cases of one claim, or of its control, in one run."""

    def __init__(
        self, claim: Claim[Any], options: Options, supplies: Supplies, control: bool = False
    ) -> None:
        self.claim, self.options, self.supplies, self.control = claim, options, supplies, control
        self.rows = rows_input(claim) if supplies.rows is not None else None
        self.pins: Case = {}
        if self.rows and supplies.rows is not None:
            self.pins = self.rows.implied(supplies.rows)
        self._pin({name: str(text) for name, text in options.settings.items()})

    @property
    def examples(self) -> int:
        examples = (self.rows and self.rows.examples) or self.claim.examples
        if_cheap, if_costly = _EFFORT[Profile(self.options.profile)]
        return examples * (if_costly if examples <= FEW_EXAMPLES else if_cheap)

    @property
    def evaluations(self) -> int:
        """How many may be spent on more samples."""
        in_quick = self.claim.evaluations
        if in_quick is None:
            in_quick = COSTLY_EVALUATIONS if self.claim.costly else EVALUATIONS
        by_default = in_quick * _MORE_SAMPLES[Profile(self.options.profile)]
        return by_default if self.options.evaluations is None else self.options.evaluations

    @property
    def floor(self) -> int:
        """A cheap claim does not end on fewer replicates, which could all miss a rare value."""
        return 0 if self.claim.costly else 1000

    @property
    def data_use(self) -> str:
        if self.supplies.rows is None:
            return ""
        if self.rows is None:
            return "not used"
        count, total = self._by_profile(self.rows.count), len(self.supplies.rows)
        if count >= total:
            return f"all {total} rows"
        return f"{count} of {total} rows per case, subsampled by seed"

    @property
    def first(self) -> Case:
        """The claim's first case, less the values that depend on an input that a pin changes."""
        first = dict(self.claim.first)
        changed = {name for name in self.pins if stored(first.get(name)) != stored(self.pins[name])}
        for name, declared in self.claim.inputs.items():
            if changed & named_by(self._by_profile(declared.source)):
                first.pop(name, None)
                changed.add(name)
        return first

    def subject(self, refined: bool = False) -> Any:
        """With its fault or erratum, which acts on the refined one too."""
        subject, change = self.supplies.subject, self.claim.change(self.control)
        subject = subject.refined() if refined else subject
        return change(subject) if change and subject is not None else subject

    def strategy(self, fixed: Case) -> st.SearchStrategy[Case]:
        fixed = fixed | self.pins

        def filled(draw: st.DrawFn) -> Case:
            case: Case = {}
            for name, declared in self.claim.inputs.items():
                source = fixed[name] if name in fixed else self._resolve(declared.source)
                while callable(source):
                    source = self._resolve(self._call(source, case))
                case[name] = draw(source) if isinstance(source, st.SearchStrategy) else source
            return case

        @st.composite
        def drawn(draw: st.DrawFn) -> Case:
            with seeded_globals(0, self.supplies.device) as used:
                case = filled(draw)
                if not used():
                    return case
            # Inputs from the global generators would be the same in every case.
            seed = new_seed(stream(self.options.seed, "inputs", draw(st.integers(0, 2**20))))
            with seeded_globals(seed, self.supplies.device):
                return filled(draw)

        return drawn()

    def arguments(self, case: Case) -> Case:
        """The case as the claim receives it: arrays are copies, and tensors are on the device."""
        data, labels = self.supplies.rows, self.supplies.labels

        def materialise(value: Any) -> Any:
            if isinstance(value, DataRows):
                assert data is not None and self.rows
                value = self.rows.prepare(data[value.rows])
            if isinstance(value, np.ndarray):
                return value.copy()
            return value.to(self.supplies.device, copy=True) if isinstance(value, Tensor) else value

        rows = next((value.rows for value in case.values() if isinstance(value, DataRows)), None)
        chosen = {"labels": None if rows is None or labels is None else labels[rows]}
        inputs = {name: value for name, value in case.items() if name in self.claim.inputs}
        return {name: materialise(value) for name, value in (chosen | inputs).items()}

    def redrawn(self, values: Case, choices: str) -> Case | None:
        """A stored case, if Hypothesis's stored choices lead to it from today's inputs."""
        repeat = {REPEAT: values[REPEAT]} if REPEAT in values else {}
        for fixed in [{}, self.first][: 1 + bool(self.claim.first)]:
            for case in redrawn(self.strategy(fixed), bytes.fromhex(choices)):
                if stored(case | repeat) == values:
                    return case | repeat
        return None

    def replayed(self, values: Case) -> Case:
        """A stored case from its values. Inputs that the claim has gained must be constants."""
        case = {
            name: self._resolve(declared.source) for name, declared in self.claim.inputs.items()
        }
        case |= {name: value for name, value in values.items() if name in (*case, REPEAT)}
        if missing := [
            k for k, v in case.items() if callable(v) or isinstance(v, st.SearchStrategy)
        ]:
            raise UsageError(f"the stored case has no {', '.join(missing)}")
        if '"repr":' in json.dumps([values.get(name) for name in case]):
            raise UsageError("JSON could not hold the stored case")
        case |= {name: _restored_input(name, values[name]) for name in case if name in values}
        total = len(self.supplies.rows) if self.rows and self.supplies.rows is not None else 0
        if any(isinstance(value, DataRows) and max(value.rows) >= total for value in case.values()):
            raise UsageError("the stored case has rows that the data does not")
        return case

    def _pin(self, settings: dict[str, str]) -> None:
        id, pins = self.claim.id, {}
        for name in settings.keys() & self.claim.inputs.keys():
            declared = self.claim.inputs[name]

            def drawn(name: str = name) -> list[Any]:
                return [case[name] for case in examples_of(self.strategy({}), 20)]

            source = self._by_profile(declared.source)
            pins[name] = pinned(name, settings[name], declared, source, drawn, id)
            if self.pins.get(name, pins[name]) != pins[name]:
                raise UsageError(f"--set {name} contradicts --data, which has {self.pins[name]}")
        if pins and (failure := self._failure(pins)) and not self._failure({}):
            given = " ".join(f"{name}={value}" for name, value in pins.items())
            raise UsageError(f"with --set {given}, {id} cannot draw its other inputs: {failure}")
        self.pins |= pins

    def _failure(self, fixed: Case) -> str:
        try:
            examples_of(self.strategy(fixed), 1)
        except MemoryError:  # The search makes that a verdict.
            return ""
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return ""

    def _call(self, function: Any, case: Case) -> Any:
        asks = "subject" in named_by(function)
        return call_with(function, (case | {"subject": self.subject()}) if asks else case)

    def _by_profile(self, source: Any) -> Any:
        return getattr(source, self.options.profile) if isinstance(source, by_profile) else source

    def _resolve(self, source: Any) -> Any:
        source = self._by_profile(source)
        if not isinstance(source, Rows):
            return source
        if self.supplies.rows is None:
            return source.source
        total, count = len(self.supplies.rows), self._by_profile(source.count)

        def subsample(index: int) -> DataRows:
            rng = stream(self.options.seed, self.claim.stream, "data", index)
            return DataRows(sorted(rng.choice(total, min(total, count), replace=False).tolist()))

        return st.integers(0, 2**20 if count < total else 0).map(subsample)


def rows_input(claim: Claim[Any]) -> Rows | None:
    """The input that takes `--data`."""
    sources = (declared.source for declared in claim.inputs.values())
    return next((source for source in sources if isinstance(source, Rows)), None)


def _restored_input(name: str, value: Any) -> Any:
    try:
        return restored(value)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"the stored case has a damaged {name}: {error}") from error
