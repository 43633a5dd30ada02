"""`packtrain doctor`."""

import asyncio
from pathlib import Path

import click

from packtrain.cli.options import TEXT
from packtrain.cli.output import Output
from packtrain.cli.running import Run, on_node
from packtrain.errors import PacktrainError
from packtrain.models.files import parse_path
from packtrain.node.checkup.report import report_name, report_text, save_report
from packtrain.node.doctor import Finding
from packtrain.protocol.checkup import StepResult
from packtrain.protocol.framing import Progress


@click.command()
@click.option(
    "--full", is_flag=True, help="Try every device with a model, and write a report. Takes minutes."
)
@click.option("--report", type=TEXT, metavar="FILE", help="Where --full writes. By default, a new file here.")
@on_node
async def doctor(run: Run, full: bool, report: str | None) -> None:
    """Explain why a GPU or another computer cannot be used."""
    if report is not None and not full:
        raise click.UsageError("Only --full writes a report, so give that too", click.get_current_context())
    if full:
        path = parse_path(report_name() if report is None else report).absolute()
        faulty = [each.subject for each in await _check_fully(run, path) if not each.is_fine]
    else:
        findings = await run.node.examine()
        for each in findings:
            _show(run.output, each)
        faulty = [each.subject for each in findings if not each.is_fine]
    if faulty:
        subjects = ("; " if full else ", ").join(faulty)
        raise PacktrainError(f"Something is wrong with: {subjects}", "the remedies are above")


async def _check_fully(run: Run, path: Path) -> list[StepResult]:
    output, outcomes = run.output, list[StepResult]()

    def take(news: Progress | StepResult) -> None:
        if isinstance(news, Progress):
            output.event("step", message=news.step, fraction=news.fraction)
            output.progress(news)
        else:
            outcomes.append(news)
            _show(output, Finding(news.subject, news.is_fine, news.text), figures=news.figures)
        # As it goes, so that a driver that takes the whole computer down still leaves a report.
        save_report(path, report_text(outcomes, is_finished=False))

    def tell_of_report(is_finished: bool) -> None:
        output.event("report", path=str(path), is_finished=is_finished)
        output.say(f"The report{'' if is_finished else ' so far'} is in {path}, and holds nothing private.")

    try:
        is_finished = await run.node.check_fully(take)
    except asyncio.CancelledError:
        if outcomes:
            tell_of_report(is_finished=False)
        raise
    save_report(path, report_text(outcomes, is_finished))
    tell_of_report(is_finished)
    return outcomes


def _show(output: Output, finding: Finding, **more: object) -> None:
    output.event("finding", subject=finding.subject, is_fine=finding.is_fine, text=finding.in_full(), **more)
    text = finding.in_full().replace("\n", "\n      ")
    output.say(f"{'ok ' if finding.is_fine else '!! '} {finding.subject}: {text}")
