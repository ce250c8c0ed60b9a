"""`rntk-verify check`, `replay` and `list`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from rntk_verify.checking import launch
from rntk_verify.cli.common import (
    Device,
    Effort,
    Seed,
    Settings,
    Targets,
    plain_errors,
    progress_bar,
)
from rntk_verify.verify.options import Options, Profile, UsageError
from rntk_verify.verify.reports import counterexamples, terminal
from rntk_verify.verify.reports.comparison import Move, moves
from rntk_verify.verify.reports.report import Report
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
    label: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The data's column of labels: a name, or a place from 1."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN...", help="Columns of the data to leave out."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A coordinate that looks like labels or ids."),
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether a first row of numbers names the columns.")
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
    evaluations: Annotated[
        int | None, typer.Option(min=0, help="How many a claim may spend on more samples.")
    ] = None,
) -> None:
    """Give each claim a verdict.

    Exit with 0 if all are as expected, 1 if not, and 2 on bad usage or input.
    """
    # An option takes one word, so the further words of `--set a=1 b=2` and `--fail-on x y` arrive
    # as targets.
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
            label=label,
            ignore=tuple(ignore or ()),
            keep=tuple(keep or ()),
            header=header,
            evaluations=evaluations,
        )
        earlier = Report.read(baseline) if baseline else None
        report = _run(ids, options, out, earlier, retry=counterexamples.stored_for(options, out))
    raise typer.Exit(0 if report.passed else 1)


def replay(
    file: Annotated[
        Path, typer.Argument(exists=True, help="A counterexample's file, or a report.json.")
    ],
) -> None:
    """Evaluate stored counterexamples again, from their values.

    The exit status is that of check.
    """
    with plain_errors():
        options, cases = counterexamples.to_replay(file)
        if not cases:
            raise UsageError(f"{file} holds no counterexample")
        # A report from before empty names were refused may hold one.
        names = ("data", "kernel", "model")
        empty: dict[str, Any] = {name: None for name in names if getattr(options, name) == ""}
        report = _run(list(cases), replace(options, settings={}, **empty), None, replay=cases)
    raise typer.Exit(0 if report.passed else 1)


def list_claims(targets: Targets = None) -> None:
    """Show the claims, and the inputs that --set can pin."""
    with plain_errors():
        files, ids = launch.split_targets(targets or [])
        for event in launch.events(ids, Options(files=tuple(files)), listing=True):
            terminal.show_claims(event["claims"], terminal.console())


def _run(
    ids: list[str], options: Options, out: Path | None, earlier: Report | None = None, **stored: Any
) -> Report:
    """All reports are written at the start and after each claim, so none outlives its run."""
    report, log = None, terminal.console(stderr=True)
    try:
        with (
            progress_bar(log) as progress,
            closing(launch.events(ids, options, **stored)) as events,
        ):
            task = progress.add_task("loading the claims", total=None)
            for event in events:
                if event["event"] == "collected":
                    options = Options(**event["options"])
                    pending = [claim["id"] for claim in event["claims"]]
                    report = Report(options, event["environment"], event["data"], pending)
                    progress.update(task, total=len(pending))
                    _write(report, earlier, out)
                elif event["event"] == "started":
                    progress.update(task, description=event["id"])
                elif report:
                    report.add(result := Result.from_json(event["result"]))
                    if out and result.counterexample is not None:
                        counterexamples.save(result, options, out)
                    _write(report, earlier, out)
                    verdict = Text(f"{result.id}: ") + terminal.verdict_text(result)
                    log.print(verdict + f" ({result.seconds:.1f} s)")
                    progress.advance(task)
    finally:
        if report and report.claims:
            terminal.show_report(report, _moved(earlier, report), terminal.console())
            if out:
                typer.echo(f"Reports are in {out}; open {out / 'report.html'}")
    if report is None:
        raise UsageError("no claims were found")
    return report


def _write(report: Report, earlier: Report | None, out: Path | None) -> None:
    if out:
        from rntk_verify.verify.reports.pages import write_pages

        out.mkdir(parents=True, exist_ok=True)
        report.write(out)
        write_pages(report, _moved(earlier, report), out)


def _moved(earlier: Report | None, report: Report) -> list[Move] | None:
    return list(moves(earlier, report)) if earlier else None
