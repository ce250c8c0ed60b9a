"""`rntk-verify check` and `list`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from rntk_verify.cli.common import Device, Seed, Settings, plain_errors, progress_bar
from rntk_verify.storage import write_atomically
from rntk_verify.verify import launch, terminal
from rntk_verify.verify.options import Options, Profile, UsageError, parse_settings
from rntk_verify.verify.report import Report
from rntk_verify.verify.verdicts import Result, Verdict

Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CLAIM|FILE]...", help="Claim ids or Python files. Default: all built in."),
]


def check(
    targets: Targets = None,
    profile: Annotated[Profile, typer.Option(help="How hard to look.")] = Profile.QUICK,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for the reports.")] = Path("rntk-verify-out"),
    settings: Settings = None,
    fail_on: Annotated[
        list[Verdict] | None,
        typer.Option(metavar="VERDICT...", help="The unexpected verdicts that fail. Default: all."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(exists=True, help="Your points: a .npy file or a CIFAR-10 binary folder.")
    ] = None,
    false_refutations: Annotated[
        float, typer.Option(min=1e-12, max=0.5, help="Chance that sampling noise refutes any true claim of the run.")
    ] = Options.false_refutations,
) -> None:
    """Give each claim a verdict. Exit with 0 if all are as expected, 1 if not, and 2 on bad usage or input."""
    # An option takes one word, so the further words of `--set a=1 b=2` and `--fail-on x y` arrive as targets.
    words = targets or []
    pins = [word for word in words if settings and "=" in word]
    verdicts = [word for word in words if fail_on and word in list(Verdict)]
    with plain_errors():
        options = Options(
            profile,
            seed,
            device,
            parse_settings((settings or []) + pins),
            str(data) if data else None,
            false_refutations,
            (*fail_on, *verdicts) if fail_on else Options.fail_on,
        )
        report = _run([word for word in words if word not in pins + verdicts], options, out)
    raise typer.Exit(0 if report.passed else 1)


def list_claims(targets: Targets = None) -> None:
    """Show the claims, and the inputs that --set can pin."""
    with plain_errors():
        for event in launch.events(targets or [], Options(), "--collect-only"):
            terminal.show_claims(event["claims"], terminal.console())


def _run(targets: list[str], options: Options, out: Path) -> Report:
    report = None
    log = terminal.console(stderr=True)
    with tempfile.TemporaryDirectory() as scratch:
        junit = Path(scratch, "junit.xml")
        try:
            with progress_bar(log) as progress:
                task = progress.add_task("loading the claims", total=None)
                for event in launch.events(targets, options, f"--junitxml={junit}"):
                    if event["event"] == "collected":
                        out.mkdir(parents=True, exist_ok=True)
                        tempfile.TemporaryFile(dir=out).close()  # Fail now, not after the first claim.
                        ids = [claim["id"] for claim in event["claims"]]
                        report = Report(options, event["environment"], event["data"], ids)
                        progress.update(task, total=len(ids))
                    elif event["event"] == "started":
                        progress.update(task, description=event["id"])
                    elif report:
                        report.add(result := Result.from_json(event["result"]))
                        report.write(out)
                        log.print(Text(f"{result.id}: ") + terminal.verdict_text(result) + f" ({result.seconds:.1f} s)")
                        progress.advance(task)
        finally:
            if report and report.claims:
                if junit.exists():
                    write_atomically(out / "junit.xml", junit.read_text(encoding="utf-8"))
                else:
                    (out / "junit.xml").unlink(missing_ok=True)  # It would describe an earlier run.
                terminal.show_report(report, terminal.console())
                typer.echo(f"Reports are in {out}")
    if report is None:
        raise UsageError("no claims were found")
    return report
