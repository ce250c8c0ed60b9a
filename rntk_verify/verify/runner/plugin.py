"""The pytest plugin: it collects claims as tests. pytest loads it everywhere, so it imports little."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.settings import parse_settings
from rntk_verify.verify.verdicts import Result, describe_case

if TYPE_CHECKING:
    from rntk_verify.verify.claims import Claim
    from rntk_verify.verify.run import Run

REQUEST = pytest.StashKey[tuple[Options, dict[str, Any]]]()  # from the command line's worker
RUN: "pytest.StashKey[Run]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rntk-verify")
    group.addoption(
        "--claim-profile", choices=list(map(str, Profile)), default="quick", help="effort of claims"
    )
    group.addoption("--claim-seed", type=int, default=0, help="seed of claims")
    group.addoption("--claim-device", default="cpu", help="device of claims: cpu or cuda")
    group.addoption(
        "--claim-set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="pin an input of claims",
    )
    group.addoption("--claim-data", metavar="PATH", help="points for the claims that take points")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: object) -> list["ClaimItem"] | None:
    claims = sys.modules.get("rntk_verify.verify.claims")
    if claims is None or not isinstance(obj, claims.Claim):
        return None
    names = {False: obj.id} | ({True: f"{obj.id}[control]"} if obj.has_control else {})
    return [
        ClaimItem.from_parent(collector, name=name, claim=obj, control=control)
        for control, name in names.items()
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    claims = list(
        dict.fromkeys(item.claim for item in session.items if isinstance(item, ClaimItem))
    )
    if claims:
        from rntk_verify.verify import run

        try:
            options, stored = session.config.stash.get(REQUEST, None) or (
                _options(session.config),
                {},
            )
            session.config.stash[RUN] = run.Run(claims, options, **stored)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error


def _options(config: pytest.Config) -> Options:
    given = config.option
    return Options(
        given.claim_profile,
        given.claim_seed,
        given.claim_device,
        parse_settings(given.claim_set),
        given.claim_data,
    )


class ClaimItem(pytest.Item):
    def __init__(self, *, claim: "Claim", control: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.claim, self.control = claim, control
        self.result: Result | None = None

    def runtest(self) -> None:
        run = self.config.stash[RUN]
        result = self.result = run.check(self.claim, self.control)
        self.user_properties += [("verdict", result.verdict), ("expected", result.expected)]
        if result.fails(run.options.fail_on):
            pytest.fail("\n".join(_explain(result)), pytrace=False)
        if result.verdict != result.expected:
            pytest.skip(f"{result.verdict}: {result.reason}")

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, self.claim.body.__code__.co_firstlineno - 1, self.name


def _explain(result: Result) -> Iterator[str]:
    yield f"{result.id} is {result.verdict}, but should be {result.expected}. {result.reason}"
    for found in result.findings:
        line = f"{found.what}: {found.measured} {found.bound} ({found.verdict}) at {describe_case(found.case)}"
        yield found.details.get("traceback", line)
