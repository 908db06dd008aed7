"""voltfold study."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from voltfold.models.progress import NO_PROGRESS
from voltfold.service.cli.common import (
    EXISTING_FILE,
    NEW_FILE,
    data_dir_option,
    device_option,
    given,
    option,
    progress_bar,
)

if TYPE_CHECKING:
    from voltfold.grid_cases.network.grid import Grid
    from voltfold.service.stores import Stores
    from voltfold.service.studies.results import Results

SHOWN_ROWS = 10


@click.command()
@option("--grid", "Simulate this grid's stated devices, which needs no training.")
@option("--model", "In place of a grid: name, name@3 or name@alias.")
@option("--snapshot", "A stored snapshot, or @latest. Repeat it to run at each.", multiple=True)
@option("--contingencies", "By default n-1.", type=click.Choice(["n-1", "n-2", "faults"]))
@option("--contingency-list", "Your own: CSV, PSS/E .con or MATPOWER's.", type=EXISTING_FILE)
@option("--modes", "Show so many of the least damped modes.", type=int)
@option("--t-end-s", "The length of each run. By default 10.", type=float)
@option(
    "--accept-assumed",
    "Judge as if assumed devices had been stated.",
    flag_value=True,
    default=None,
)
@option("--transfer-from", "Find the transfer limit as these buses, such as 1,2, raise output.")
@option("--transfer-to", "The buses that lower theirs.")
@option("--transfer-max-mw", "The largest shift to try.", type=float)
@option("--redispatch", "Find the redispatches that help the scenario of this number.", type=int)
@option("--since", "Show what has changed since this earlier table.", type=EXISTING_FILE)
@option(
    "--settings", "A JSON file with a study's other fields, such as limits.", type=EXISTING_FILE
)
@option("--out", "Save the whole ranked table as CSV.", type=NEW_FILE)
@option("--report", "Save a report as one HTML file, fit to print.", type=NEW_FILE)
@option("--report-rows", "How many rows it shows. By default 500.", type=click.IntRange(1, 10_000))
@option("--next-runs", "Save the runs that would settle most as an events.json.", type=NEW_FILE)
@option("--next-runs-count", "How many. By default 6.", type=click.IntRange(1, 50))
@data_dir_option
@device_option
def study(
    settings: Path | None,
    redispatch: int | None,
    since: Path | None,
    out: Path | None,
    report: Path | None,
    report_rows: int | None,
    next_runs: Path | None,
    next_runs_count: int | None,
    data_dir: Path,
    device: str,
    **chosen: Any,
) -> None:
    """Screen contingencies without a server, and show the worst."""
    from voltfold.grid_cases.network.names import with_names
    from voltfold.service.storage.files import replace_file
    from voltfold.service.stores import Stores
    from voltfold.service.studies.row_scenarios import row_study
    from voltfold.service.studies.rows import as_csv, from_csv

    request, stores = _request(settings, chosen), Stores.at(data_dir)
    earlier = from_csv(since.read_bytes(), "since") if since else None
    with TemporaryDirectory() as temporary:
        results, grid = _run(request, stores, Path(temporary) / "all", device)
        summary = results.summary()
        click.echo(", ".join(f"{count} {verdict}" for verdict, count in summary.verdicts.items()))
        for note in summary.notes:
            click.echo(note)
        for omission in summary.not_simulated:
            click.echo(f"left out {omission.in_words()}")
        for row in map(json.loads, results.rows(results.ranks()[:SHOWN_ROWS])):
            at = f" at {row['snapshot']}" if len(summary.snapshots) > 1 else ""
            words = f"{row['name']}{at}. {''.join(row['reasons'][:1])}"
            click.echo(f"{row['verdict']:9}{row['scenario']:<6}{words}")
        for own in summary.modes or ():
            at = f" at {own.snapshot}" if own.snapshot else ""
            click.echo(" ".join([f"The least damped modes{at}:", *own.reasons]))
            for mode in own.modes:
                click.echo(f"  {with_names(grid, mode.in_words())}")
        if earlier is not None:
            _show_changes(results, earlier)
        if out:
            replace_file(out, "".join(as_csv(results.rows(results.ranks()))).encode())
            click.echo(f"Wrote {out}.")
        if report:
            _save_report(request, results, stores, report_rows, report)
        if next_runs:
            _save_next_runs(request, results, stores, next_runs_count, next_runs)
        if redispatch is not None:
            alone = row_study(request, summary, redispatch, stores)
            alone["redispatch"] = {}
            summary = _run(alone, stores, Path(temporary) / "one", device)[0].summary()
            if not summary.redispatches:
                click.echo(summary.notes[-1])
        for each in summary.redispatches or ():
            click.echo(with_names(grid, each.in_words()))


def _request(settings: Path | None, chosen: dict[str, Any]) -> dict[str, Any]:
    """The options replace the fields of the file."""
    from voltfold.service.studies.settings import StudySettings, contingency_file
    from voltfold.service.validation_errors import parsed

    fields = parsed(StudySettings, settings.read_bytes() if settings else "{}", "settings")
    request = fields.model_dump(mode="json", exclude_unset=True)
    if names := chosen.pop("snapshot"):
        request = {k: v for k, v in request.items() if k not in ("snapshot", "snapshots")}
        request |= {"snapshots": list(names)} if len(names) > 1 else {"snapshot": names[0]}
    if file := chosen.pop("contingency_list"):
        request["contingency_list"] = contingency_file(file.read_bytes()).model_dump()
    if (count := chosen.pop("modes")) is not None:
        request["modes"] = (request.get("modes") or {}) | {"count": count}
    transfer = given({name: chosen.pop(f"transfer_{name}") for name in ("from", "to", "max_mw")})
    for group in transfer.keys() - {"max_mw"}:
        transfer[group] = [bus.strip() for bus in transfer[group].split(",")]
    if transfer:
        request["transfer"] = (request.get("transfer") or {}) | transfer
    return request | given(chosen)


def _run(
    request: dict[str, Any], stores: "Stores", folder: Path, device: str
) -> tuple["Results", "Grid"]:
    from voltfold.service.storage.files import replace_file
    from voltfold.service.studies.checks import check_study
    from voltfold.service.studies.results import Results, rank
    from voltfold.service.studies.searches import search
    from voltfold.service.studies.settings import StudySettings
    from voltfold.service.studies.shards import ShardPlan, shard_content, shard_path
    from voltfold.service.studies.study import Study
    from voltfold.service.validation_errors import parsed

    check_study(study := Study.of(parsed(StudySettings, json.dumps(request), "settings"), stores))
    study = study.on(device)
    results, plan = Results(folder), ShardPlan.of(study)
    for shard in tqdm(plan.shards, f"{plan.scenarios:,} scenarios", unit="shard"):
        replace_file(shard_path(results.folder, shard), shard_content(study, plan.numbers(shard)))
    is_asked = study.settings.transfer or study.settings.redispatch
    with progress_bar([]) if is_asked else nullcontext(NO_PROGRESS) as progress:
        found = search(study, progress)
    rank(results.folder, study, plan, found)
    return results, study.grid


def _save_report(
    request: dict[str, Any], results: "Results", stores: "Stores", rows: int | None, file: Path
) -> None:
    from voltfold.service.storage.files import replace_file
    from voltfold.service.studies.report.page import USUAL_ROWS, report_of

    page = report_of(
        request, results, stores, ended=datetime.now(UTC), most_rows=rows or USUAL_ROWS
    )
    replace_file(file, page.encode())
    click.echo(f"Wrote {file}.")


def _save_next_runs(
    request: dict[str, Any], results: "Results", stores: "Stores", count: int | None, file: Path
) -> None:
    from voltfold.service.storage.files import replace_file
    from voltfold.service.studies.next_runs import USUAL_RUNS, next_runs

    found = next_runs(request, results, stores, count or USUAL_RUNS)
    for note in found.notes:
        click.echo(note)
    for name, run in found.events.items():
        at = f" at {run.snapshot}" if run.snapshot else ""
        click.echo(f"{name}: {run.name}{at}, for {run.t_end_s:g} s at {run.frames_per_s} frames/s")
    if found.runs:
        replace_file(file, found.events_file())
        click.echo(f"Wrote {file}.")


def _show_changes(results: "Results", earlier: list[dict[str, Any]]) -> None:
    from voltfold.service.studies.changes import compared

    found = compared(map(json.loads, results.rows(results.ranks())), earlier, None)
    click.echo("Since then: " + ", ".join(f"{n} {kind}" for kind, n in found.counts.items()))
    for each in found.changes[:SHOWN_ROWS]:
        verdicts = " to ".join(side.verdict for side in (each.before, each.now) if side)
        click.echo(f"{each.change:9}{each.name}: {verdicts}")
