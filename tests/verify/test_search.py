import json
import math
import random
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume
from hypothesis import strategies as st

import rntk_verify as rv
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.search.exploration import explore
from rntk_verify.verify.search.stored_cases import restored, stored
from rntk_verify.verify.strategies import angle_pairs, branch_scales, point_sets, points


def check(body, inputs=None, examples=50, **options):
    claim = rv.claim("c", examples=examples)(
        rv.cases(**inputs or {"n": st.integers(0, 1000)})(body)
    )
    return rv.check_claim(claim, **options)


def test_counterexample_is_shrunk_and_confirmed():
    result = check(lambda n: rv.at_most("n", n, 99))
    assert (result.verdict, result.counterexample) == ("refuted", {"n": 100})
    assert "repeats in the same precision" in result.reason


def test_violation_in_the_first_case_is_shrunk_too():
    claim = rv.claim("c", first={"n": 777})(
        rv.cases(n=st.integers(0, 1000))(lambda n: rv.at_most("n", n, 99))
    )
    assert rv.check_claim(claim).counterexample == {"n": 100}


def test_stored_values_come_back_exactly():
    case = {
        "x": rv.sample_sphere(3, 2),
        "empty": torch.zeros(0, 4),
        "a": np.eye(2, dtype="f4"),
        "t": [np.inf, 0.1],
    }
    torch.testing.assert_close(
        restored(json.loads(json.dumps(stored(case), allow_nan=False))), case, rtol=0, atol=0
    )


def test_labels_follow_the_rows_of_the_data(tmp_path):
    angles = np.arange(30) / 30
    np.savez(
        tmp_path / "d.npz", x=np.stack([np.cos(angles), np.sin(angles)], axis=1), y=np.sin(angles)
    )
    inputs = {"dim": 2, "x": points(data_rows=5)}
    result = check(
        lambda x, labels: rv.equal("y", labels, x[:, 1], rounding=1e-15),
        inputs,
        data=str(tmp_path / "d.npz"),
    )
    assert result.verdict == "supported"


@dataclass(frozen=True)
class Rounded:
    dtype: torch.dtype = torch.float32

    def refined(self):
        return replace(self, dtype=torch.float64)


@pytest.mark.parametrize(
    ("value", "expected", "verdict", "reason"),
    [
        (0.1, 0.1, "inconclusive", "vanished"),
        (0.1, 0.2, "refuted", "confirmed in higher precision"),
        (0.5, 0.2, "refuted", "changed none of its numbers"),
    ],
)
def test_the_reason_names_the_confirmation_that_ran(value, expected, verdict, reason):
    def body(subject: Rounded):
        return rv.equal("x", torch.tensor(value, dtype=subject.dtype), expected, rounding=1e-12)

    result = check(body)
    assert result.verdict == verdict and reason in result.reason


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (lambda x: rv.equal("1", math.sin(x) ** 2 + math.cos(x) ** 2, 1), "supported"),
        (lambda x: rv.equal("0", math.sin(x) ** 2 + math.cos(x) ** 2 - 1, 0), "inconclusive"),
        (lambda x: rv.equal("1", (x + 0.1) - x, 0.1), "inconclusive"),
        (
            lambda x: rv.equal(
                "1", (torch.tensor(x).sin() ** 2 + torch.tensor(x).cos() ** 2).item(), 1
            ),
            "inconclusive",
        ),
        (lambda x: rv.equal("1", math.sin(x) ** 2 + math.cos(x) ** 2, 1, rounding=0), "refuted"),
        (lambda x: rv.equal("1", math.sin(x) ** 2 + math.cos(x) ** 2, 1 + 1e-8), "refuted"),
    ],
)
def test_without_an_allowance_rounding_refutes_nothing(body, verdict):
    assert check(body, {"x": st.floats(-1e12, 1e12)}, examples=200).verdict == verdict


@pytest.mark.parametrize(("shift", "verdict"), [(5, "error"), (1.5, "inconclusive")])
def test_a_violation_that_fresh_samples_contradict_is_never_support(shift, verdict):
    shifts, noise = chain([shift], repeat(0.5)), np.linspace(-1.7, 1.7, 99)
    result = check(lambda: rv.on_average("m", noise + next(shifts), at_most=1), {"n": 1})
    assert result.verdict == verdict and ("flaky" in result.reason) == (verdict == "error")


@pytest.mark.parametrize("examples", [1, 50])
def test_a_violation_that_does_not_repeat_is_flaky(examples):
    values = iter([5])
    result = check(lambda n: rv.at_most("x", next(values, 0), 1), examples=examples)
    assert result.verdict == "error" and "flaky" in result.reason


@pytest.mark.parametrize("means", [(100, 0), (0, 100), (0, 100, 0)])
def test_evidence_may_share_a_name(means):
    def sampled(rng):
        return [rv.on_average("m", mean + rng.standard_normal(99), at_most=1) for mean in means]

    for body in sampled, lambda: [rv.at_most("m", mean, 1) for mean in means]:
        verdicts = [found.verdict for found in check(body).findings]
        assert verdicts == ["refuted" if mean else "supported" for mean in means]


GLOBAL_DRAWS = [random.random, np.random.rand, lambda: torch.rand(()).item()]


@pytest.mark.parametrize("draw", GLOBAL_DRAWS, ids=["random", "numpy", "torch"])
def test_global_generators_follow_the_case_and_are_restored(draw):
    before = random.getstate(), np.random.get_state()[1].tolist()
    in_the_body = lambda: rv.at_most("u", draw(), 0.9)  # noqa: E731
    in_an_input = lambda u: rv.at_most("u", u, 0.9)  # noqa: E731
    for body, inputs in (
        (in_the_body, None),
        (in_the_body, {"n": 1}),
        (in_an_input, {"u": lambda: draw()}),
    ):
        first, again, other = (check(body, inputs, 200, seed=seed) for seed in (0, 0, 1))
        assert first.verdict == other.verdict == "refuted"
        assert first.findings == again.findings != other.findings
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize("examples", [1, 3, 50])
@pytest.mark.parametrize("parity", [0, 1])
def test_assume_draws_another_case(examples, parity):
    def body(n):
        assume(n % 2 == parity)
        return rv.equal("parity", n % 2, parity)

    claim = rv.claim("c", examples=examples, first={"m": 0})
    result = rv.check_claim(claim(rv.cases(m=st.booleans(), n=st.integers(0, 1000))(body)))
    assert result.verdict == "supported" and result.cases >= examples


def test_check_claim_takes_objects_where_the_claim_accepts_them():
    def body(subject, x, labels):
        return [rv.equal("k", subject.kernel(2, 0.5)(x), 7), rv.equal("y", labels, 5)]

    frame = pd.DataFrame({"a": [0.5, 1.5], "id": [1, 2], "b": [2.5, 0.1], "out": [5, 5]})
    given = {"kernel": lambda u: 7 + 0 * u, "data": frame, "label": "out"}
    inputs = {"dim": 3, "x": points()}
    claim = rv.claim("c", accepts="kernel")(rv.cases(**inputs)(body))
    assert rv.check_claim(claim, **given).verdict == "supported"
    with pytest.raises(UsageError, match="--kernel does not apply"):
        check(body, inputs, **given)
    with pytest.raises(UsageError, match="dim contradicts --data"):
        rv.check_claim(claim, **given, settings={"dim": 3})


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        (st.integers(0, 9), "1.5", "an integer"),
        (lambda: st.floats(0, 1), "abc", "a number"),
        (st.floats(0, 1), "inf", "must be from"),
        (3, "three", "an integer"),
        (st.booleans(), "maybe", "one of true, false"),
        (st.sampled_from(["relu", "tanh"]), "rleu", "one of relu, tanh"),
        (st.lists(st.integers()), "1", "not a number or a word"),
        (rv.strategies.depths(), "0", "from 1 to 1000"),
        (rv.by_profile(2, rv.strategies.dims(), 3), "1", "from 2"),
        (rv.drawn(st.integers(1, 2), least=1), "-1", "from 1"),
    ],
)
def test_a_wrong_setting_is_a_usage_error_without_annotations_too(source, text, message):
    with pytest.raises(UsageError, match=message):
        check(lambda n: [], {"n": source}, settings={"n": text})


def test_a_setting_that_leaves_nothing_to_draw_is_a_usage_error():
    with pytest.raises(UsageError, match="cannot draw"):
        check(lambda k: [], {"n": 5, "k": lambda n: st.integers(1, n)}, settings={"n": "0"})


def test_a_shared_input_keeps_its_type_and_range_under_another_source():
    class Sizes(rv.Inputs):
        n: int = rv.drawn(st.integers(1, 9), 1, 99)
        half: float = rv.drawn(lambda n: n / 2)

    def body(sizes: Sizes):
        return rv.equal("half", sizes.half + 0 * sizes.rng.random(), 21)

    assert check(body, {"n": 42}).verdict == "supported"
    with pytest.raises(UsageError, match="from 1 to 99"):
        check(body, {"n": 42}, settings={"n": 100})


def test_want_of_memory_is_inconclusive():
    for allocate in np.ones, torch.ones:
        result = check(lambda allocate=allocate: rv.at_most("x", allocate(2**50), 1))
        assert result.verdict == "inconclusive" and "smaller sizes" in result.reason


def test_sampled_refutation_is_not_shrunk():
    seen = []
    result = check(
        lambda n, rng: seen.append(n) or rv.on_average("m", rng.standard_normal(99) + 5, at_most=1)
    )
    assert result.verdict == "refuted" and "fresh" in result.reason and len(set(seen)) == 1


def test_true_claim_on_its_boundary_is_never_refuted():
    def body(n, rng):
        return rv.on_average("m", rng.standard_normal(10), at_most=0)

    assert {
        check(body, examples=100, seed=seed, evaluations=200).verdict for seed in range(20)
    } == {"inconclusive"}


def test_unmet_premise_is_inconclusive_with_its_reason():
    result = check(lambda n: rv.premise(n == 0, "n is zero") or rv.at_most("n", n, 0))
    assert result.verdict == "inconclusive" and "n is zero" in result.reason


def test_evidence_that_no_case_gives_is_inconclusive():
    assert (
        check(lambda n: [rv.at_least("n", n, 0), rv.unmet("other", "never")]).verdict
        == "inconclusive"
    )
    assert check(lambda n: rv.observed("n", n)).verdict == "inconclusive"
    assert (
        check(lambda n: rv.at_least("n", n, 0) if n else rv.unmet("n", "zero")).verdict
        == "supported"
    )


@pytest.mark.parametrize(
    ("body", "inputs", "cause"),
    [
        (lambda n: 1 / 0, None, "ZeroDivisionError"),
        (lambda n: True, None, "must return or yield evidence"),
        (lambda n: [], None, "must return or yield evidence"),
        (
            lambda n: rv.at_most("n", n, 1),
            {"n": st.integers().filter(lambda n: False)},
            "HealthCheck",
        ),
    ],
)
def test_broken_claims_are_errors(body, inputs, cause):
    result = check(body, inputs)
    assert result.verdict == "error" and cause in result.reason


def test_seed_decides_cases_and_samples():
    def run(seed):
        return check(lambda n, rng: rv.at_most("x", n + rng.random(), 1e4), seed=seed).findings

    assert run(1) == run(1) != run(2)


def test_settings_pin_inputs_and_later_inputs_follow():
    def body(n: Annotated[int, rv.Range(1, 9)], twice):
        return rv.equal("twice", twice, 14)

    inputs = {"n": st.integers(1, 9), "twice": lambda n: 2 * n}
    assert check(body, inputs, settings={"n": "7"}).verdict == "supported"
    for settings, message in (
        ({"n": "10"}, "from 1 to 9"),
        ({"n": "1.5"}, "an integer"),
        ({"twise": "1"}, "mean twice"),
    ):
        with pytest.raises(UsageError, match=message):
            check(body, inputs, settings=settings)


def test_data_is_projected_and_subsampled(tmp_path):
    np.save(tmp_path / "x.npy", np.outer(np.arange(1, 51), [3, 0, 4]))
    inputs = {"dim": st.integers(5, 9), "x": points(data_rows=7)}

    def body(dim, x):
        return [
            rv.equal("x", x, [0.6, 0, 0.8], rounding=1e-15),
            rv.equal("shape", [len(x), dim], [7, 3]),
        ]

    result = check(body, inputs, data=str(tmp_path / "x.npy"))
    assert result.verdict == "supported" and "7 of 50 rows" in result.data


def test_declaration_mistakes_are_named():
    with pytest.raises(UsageError, match="takes depth"):
        rv.check_claim(rv.claim("c")(lambda depth: None))
    with pytest.raises(ValueError, match="id"):
        rv.claim("two words")


def drawn(strategy):
    examples = []
    explore(strategy, examples.append, 200, seed=0)
    return examples


def test_point_sets_reach_duplicates_neighbours_and_antipodes():
    angles = torch.cat(
        [
            rv.angles_between(x, x)[*torch.triu_indices(len(x), len(x), 1)]
            for x in drawn(point_sets(3))
        ]
    )
    for low, high in ((0, 1e-15), (1e-13, 1e-7), (1, 2), (np.pi - 1e-7, np.pi)):
        assert ((low <= angles) & (angles <= high)).any()


def test_angles_reach_both_cusps_and_scales_reach_the_papers_regime():
    angles = torch.stack(drawn(angle_pairs()))
    assert (
        angles.min() == 0 and angles.max() == np.pi and 0 < angles.diff().abs().quantile(0.1) < 1e-4
    )
    scales = drawn(branch_scales(32))
    assert min(scales) < 32**-0.9 and 0.9 < max(scales) < 1
