import json
from typing import Annotated

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import rntk_verify as rv
from rntk_verify.verify.engine import explore
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.stored_cases import restored, stored
from rntk_verify.verify.strategies import angle_pairs, branch_scales, point_sets, points


def check(body, inputs=None, examples=50, **options):
    claim = rv.claim("c", examples=examples)(
        rv.cases(**inputs or {"n": st.integers(0, 1000)})(body)
    )
    return rv.check_claim(claim, **options)


def test_counterexample_is_shrunk_and_confirmed():
    result = check(lambda n: rv.at_most("n", n, 99))
    assert (result.verdict, result.counterexample) == ("refuted", {"n": 100})
    assert "higher precision" in result.reason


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


def test_violation_that_is_only_rounding_is_inconclusive():
    result = check(
        lambda subject: rv.equal(
            "sum", torch.tensor(0.1, dtype=subject.single), 0.1, rounding=1e-12
        )
    )
    assert result.verdict == "inconclusive" and "vanished" in result.reason


def test_sampled_refutation_must_repeat_on_fresh_samples():
    offsets = iter([5, 0])
    result = check(
        lambda rng: rv.on_average("m", rng.standard_normal(99) + next(offsets), at_most=1), {"n": 1}
    )
    assert result.verdict == "supported"


def test_sampled_refutation_is_not_shrunk():
    seen = []
    result = check(
        lambda n, rng: seen.append(n) or rv.on_average("m", rng.standard_normal(99) + 5, at_most=1)
    )
    assert result.verdict == "refuted" and "fresh" in result.reason and len(seen) == 2


def test_true_claim_on_its_boundary_is_never_refuted():
    def body(n, rng):
        return rv.on_average("m", rng.standard_normal(10), at_most=0)

    assert {check(body, examples=100, seed=seed).verdict for seed in range(20)} == {"inconclusive"}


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
    with pytest.raises(TypeError, match="takes depth"):
        rv.claim("c")(lambda depth: None)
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
