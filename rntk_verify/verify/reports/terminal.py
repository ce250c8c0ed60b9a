"""Results on the terminal. Everything goes through `Text`, so that brackets in users' words are not
markup.
"""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rntk_verify.verify.reports.comparison import Move
from rntk_verify.verify.reports.report import Report
from rntk_verify.verify.verdicts import Result, Verdict, describe_case


def console(stderr: bool = False) -> Console:
    """Logs have no width of their own, so they get enough for a row on one line."""
    detected = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not detected.is_terminal:
        detected.width = max(detected.width, 170)
    return detected


def verdict_text(result: Result) -> Text:
    if result.verdict == result.expected:
        text = Text(result.verdict + ", as expected" * (result.verdict == Verdict.REFUTED), "green")
    else:
        unclear = result.verdict == Verdict.INCONCLUSIVE
        text = Text(result.verdict.upper(), "bold yellow" if unclear else "bold red")
    return text.append(f"; {result.caveat}" if result.caveat else "")


def show_report(report: Report, moved: list[Move] | None, out: Console) -> None:
    table = _table("claim", "source", "measured", "bound", "verdict")
    for result in report.claims:
        lead = [Text(result.id, "bold"), Text(result.source), verdict_text(result)]
        shown = [found for found in result.findings if found.measured]
        for index, found in enumerate(shown or [None]):
            style = "red" if found and found.verdict == Verdict.REFUTED else ""
            cells = (
                [Text(f"{found.what}: {found.measured}", style), Text(found.bound)]
                if found
                else [Text(), Text()]
            )
            id, source, verdict = [Text()] * 3 if index else lead
            table.add_row(id, source, *cells, verdict)
        table.add_section()
    out.print(table)
    for result in report.claims:
        if result.counterexample:
            out.print(
                f"{result.id}: at {describe_case(result.counterexample)}; {result.reason}",
                soft_wrap=True,
            )
        elif result.reason:
            out.print(f"{result.id}: {result.reason}", soft_wrap=True)
    if report.data:
        out.print(report.data_summary, soft_wrap=True)
        for result in (result for result in report.claims if result.data):
            out.print(f"  {result.id}: {result.data}")
    if moved:
        changes = _table("claim", "what moved", "baseline", "now")
        for move in moved:
            changes.add_row(*map(Text, move))
        out.print(changes)
    elif moved is not None:
        out.print("Nothing moved against the baseline.")
    out.print(f"{report.summary}.")


def show_claims(claims: list[dict[str, Any]], out: Console) -> None:
    table = _table("claim", "source", "expected", "inputs", "statement")
    for claim in claims:
        statement = " ".join(claim["statement"].split("\n\n")[0].replace("$", "").split())
        cells = (
            claim["id"],
            claim["source"],
            claim["expected"],
            ", ".join(claim["inputs"]),
            statement,
        )
        table.add_row(*map(Text, cells), end_section=True)
    out.print(table)


def _table(*columns: str) -> Table:
    table = Table(box=box.HORIZONTALS, pad_edge=False)
    for column in columns:
        table.add_column(
            column,
            overflow="fold",
            no_wrap=column == "claim",
            max_width=24 if column == "source" else None,
        )
    return table
