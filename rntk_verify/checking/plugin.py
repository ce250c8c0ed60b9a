"""The pytest plugin: it collects claims as tests.

pytest loads it everywhere, so it imports little.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from unittest import mock

import pytest

from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.settings import parse_settings

if TYPE_CHECKING:
    from rntk_verify.checking.runs import Run
    from rntk_verify.verify.claims.declaration import Claim

RUN: "pytest.StashKey[Run]" = pytest.StashKey()
CLAIM: "pytest.StashKey[Claim[Any]]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("rntk-verify").addoption
    option("--claim-profile", choices=list(map(str, Profile)), default="quick", help="the effort")
    option("--claim-seed", type=int, default=0, help="the seed of claims")
    option("--claim-device", default="cpu", help="the device of claims: cpu or cuda")
    option("--claim-set", action="append", default=[], metavar="NAME=VALUE", help="pin an input")
    option("--claim-data", metavar="PATH", help="points for the claims that take points")
    option("--claim-label", metavar="COLUMN", help="the data's column of labels")
    option("--claim-ignore", action="append", default=[], metavar="COLUMN", help="leave it out")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: Any, obj: object) -> list[pytest.Item] | None:
    declaration = sys.modules.get("rntk_verify.verify.claims.declaration")
    if declaration is None or not isinstance(obj, declaration.Claim):
        return None
    items = []
    for control in (False, True)[: 1 + obj.has_control]:
        name, test = obj.id + "[control]" * control, _as_test(obj, control)
        # pytest's own hook then gives it fixtures and marks, but looks it up by name to do so.
        with mock.patch.object(collector.obj, name, test, create=True):
            items += collector.ihook.pytest_pycollect_makeitem(
                collector=collector, name=name, obj=test
            )
    for item in items:
        item.stash[CLAIM] = obj
    return items


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    claims = dict.fromkeys(item.stash[CLAIM] for item in session.items if CLAIM in item.stash)
    if claims:
        from rntk_verify.checking import runs

        try:
            session.config.stash[RUN] = runs.Run(list(claims), _options(session.config.option))
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error


def _options(given: Any) -> Options:
    return Options(
        profile=given.claim_profile,
        seed=given.claim_seed,
        device=given.claim_device,
        settings=parse_settings(given.claim_set),
        data=given.claim_data,
        label=given.claim_label,
        ignore=tuple(given.claim_ignore),
    )


def _as_test(claim: "Claim[Any]", control: bool) -> Callable[..., None]:
    @functools.wraps(claim.body)
    def test(request: pytest.FixtureRequest, **fixtures: Any) -> None:
        run = request.config.stash[RUN]
        fixtures |= {"request": request} if "request" in claim.fixtures else {}
        result = run.search(claim, control, fixtures).run()
        request.node.user_properties += [
            (name, str(getattr(result, name))) for name in ("verdict", "expected")
        ]
        if result.fails(run.options.fail_on):
            pytest.fail("\n".join(result.explanation()), pytrace=False)

    names = dict.fromkeys(["request", *claim.fixtures])
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(test).update(__signature__=inspect.Signature(parameters), __test__=True)
    return test
