"""`rntk-verify check`, `replay` and `list`."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from rntk_verify.cli.common import (
    Device,
    Effort,
    Seed,
    Settings,
    Targets,
    plain_errors,
    progress_bar,
)
from rntk_verify.storage import write_atomically
from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.reports import counterexamples, terminal
from rntk_verify.verify.reports.comparison import moves
from rntk_verify.verify.reports.report import Report
from rntk_verify.verify.runner import launch
from rntk_verify.verify.settings import parse_settings
from rntk_verify.verify.verdicts import Result, Verdict


def check(
    targets: Targets = None,
    profile: Effort = Profile.QUICK,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for the reports.")] = Path(
        "rntk-verify-out"
    ),
    settings: Settings = None,
    fail_on: Annotated[
        list[Verdict] | None,
        typer.Option(metavar="VERDICT...", help="The unexpected verdicts that fail. Default: all."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            exists=True, help="Your points: .npy, .npz, .csv, .tsv, or a CIFAR-10 folder."
        ),
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your function of inner products.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME", help="Your function from (dim, width, seed) to a module."
        ),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(exists=True, help="A report.json to compare with.")
    ] = None,
    false_refutations: Annotated[
        float,
        typer.Option(
            min=1e-12, max=0.5, help="Chance that sampling noise refutes any true claim of the run."
        ),
    ] = Options.false_refutations,
) -> None:
    """Give each claim a verdict. Exit with 0 if all are as expected, 1 if not, and 2 on bad usage or input."""
    # An option takes one word, so the further words of `--set a=1 b=2` and `--fail-on x y` arrive as targets.
    words = targets or []
    pins = [word for word in words if settings and "=" in word]
    verdicts = [word for word in words if fail_on and word in list(Verdict)]
    with plain_errors():
        files, ids = launch.split_targets([word for word in words if word not in pins + verdicts])
        options = Options(
            profile=profile,
            seed=seed,
            device=device,
            settings=parse_settings((settings or []) + pins),
            data=str(data) if data else None,
            false_refutations=false_refutations,
            fail_on=(*fail_on, *verdicts) if fail_on else Options.fail_on,
            kernel=kernel,
            model=model,
            files=tuple(files),
        )
        earlier = Report.read(baseline) if baseline else None
        report = _run(
            ids, options, out, {"retry": counterexamples.stored_for(options, out)}, earlier
        )
    raise typer.Exit(0 if report.passed else 1)


def replay(
    file: Annotated[
        Path, typer.Argument(exists=True, help="A counterexample's file, or a report.json.")
    ],
) -> None:
    """Evaluate stored counterexamples again, from their values. The exit status is that of check."""
    with plain_errors():
        options, cases = counterexamples.to_replay(file)
        if not cases:
            raise UsageError(f"{file} holds no counterexample")
        report = _run(list(cases), replace(options, settings={}), None, {"replay": cases})
    raise typer.Exit(0 if report.passed else 1)


def list_claims(targets: Targets = None) -> None:
    """Show the claims, and the inputs that --set can pin."""
    with plain_errors():
        files, ids = launch.split_targets(targets or [])
        for event in launch.events(ids, Options(files=tuple(files)), {}, "--collect-only"):
            terminal.show_claims(event["claims"], terminal.console())


def _run(
    ids: list[str],
    options: Options,
    out: Path | None,
    stored: dict[str, Any],
    earlier: Report | None = None,
) -> Report:
    report, log = None, terminal.console(stderr=True)
    with tempfile.TemporaryDirectory() as scratch:
        junit = Path(scratch, "junit.xml")
        try:
            with (
                progress_bar(log) as progress,
                closing(launch.events(ids, options, stored, f"--junitxml={junit}")) as events,
            ):
                task = progress.add_task("loading the claims", total=None)
                for event in events:
                    if event["event"] == "collected":
                        pending = [claim["id"] for claim in event["claims"]]
                        report = Report(options, event["environment"], event["data"], pending)
                        progress.update(task, total=len(report.pending))
                        if out:
                            out.mkdir(parents=True, exist_ok=True)
                            tempfile.TemporaryFile(
                                dir=out
                            ).close()  # Fail now, not after the first claim.
                    elif event["event"] == "started":
                        progress.update(task, description=event["id"])
                    elif report:
                        report.add(result := Result.from_json(event["result"]))
                        if out:
                            report.write(out)
                            if result.counterexample is not None:
                                counterexamples.save(result, options, out)
                        log.print(
                            Text(f"{result.id}: ")
                            + terminal.verdict_text(result)
                            + f" ({result.seconds:.1f} s)"
                        )
                        progress.advance(task)
        finally:
            if report and report.claims:
                _present(report, earlier, junit, out)
    if report is None:
        raise UsageError("no claims were found")
    return report


def _present(report: Report, earlier: Report | None, junit: Path, out: Path | None) -> None:
    from rntk_verify.verify.reports.pages import write_pages

    moved = list(moves(earlier, report)) if earlier else None
    if out:
        if junit.exists():
            write_atomically(out / "junit.xml", junit.read_text(encoding="utf-8"))
        else:
            (out / "junit.xml").unlink(missing_ok=True)  # It would describe an earlier run.
        write_pages(report, moved, out)
    terminal.show_report(report, moved, terminal.console())
    if out:
        typer.echo(f"Reports are in {out}; open {out / 'report.html'}")
