"""Formulas as the paper prints them, where that is wrong. docs/errata.md has the derivations."""

from dataclasses import replace
from functools import partial

from .subject import OdeSubject


def constants_without_the_bias(subject: OdeSubject) -> OdeSubject:
    """[ODE] eq. 18 and Lemma 2, whose proof drops Δb and, in Lemma 2, a factor e."""
    policy, objective = subject.policy_lipschitz, subject.objective_lipschitz
    return replace(
        subject,
        policy_lipschitz=partial(policy, printed=True),
        objective_lipschitz=partial(objective, printed=True),
    )
