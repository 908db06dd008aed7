"""voltfold study."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from tqdm import tqdm

from voltfold.service.cli.common import EXISTING_FILE, NEW_FILE, data_dir_option, given, option

SHOWN_ROWS = 10


@click.command()
@option("--grid", "Simulate this grid's stated devices, which needs no training.")
@option("--model", "In place of a grid: name, name@3 or name@alias.")
@option("--contingencies", "By default n-1.", type=click.Choice(["n-1", "n-2", "faults"]))
@option("--t-end-s", "The length of each run. By default 10.", type=float)
@option(
    "--accept-assumed",
    "Judge as if assumed devices had been stated.",
    flag_value=True,
    default=None,
)
@option(
    "--settings", "A JSON file with a study's other fields, such as limits.", type=EXISTING_FILE
)
@option("--out", "Save the whole ranked table as CSV.", type=NEW_FILE)
@data_dir_option
def study(settings: Path | None, out: Path | None, data_dir: Path, **chosen: Any) -> None:
    """Screen contingencies without a server, and show the worst."""
    from voltfold.service.storage.files import replace_file
    from voltfold.service.stores import Stores
    from voltfold.service.studies.checks import check_study
    from voltfold.service.studies.results import Results, rank
    from voltfold.service.studies.rows import as_csv
    from voltfold.service.studies.shards import ShardPlan, shard_content, shard_path
    from voltfold.service.studies.study import Study, StudySettings
    from voltfold.service.validation_errors import parsed

    fields = parsed(StudySettings, settings.read_bytes() if settings else "{}", "settings")
    request = json.dumps(fields.model_dump(mode="json", exclude_unset=True) | given(chosen))
    check_study(study := Study.of(parsed(StudySettings, request, "settings"), Stores.at(data_dir)))
    with TemporaryDirectory() as temporary:
        results, plan = Results(Path(temporary)), ShardPlan.of(study)
        for shard in tqdm(plan.shards, f"{plan.scenarios:,} scenarios", unit="shard"):
            replace_file(
                shard_path(results.folder, shard), shard_content(study, plan.numbers(shard))
            )
        rank(results.folder, study, plan)
        summary = results.summary()
        click.echo(", ".join(f"{count} {verdict}" for verdict, count in summary.verdicts.items()))
        for note in summary.notes:
            click.echo(note)
        for row in map(json.loads, results.rows(results.ranks()[:SHOWN_ROWS])):
            click.echo(f"{row['verdict']:9}{row['name']}. {''.join(row['reasons'][:1])}")
        if out:
            replace_file(out, "".join(as_csv(results.rows(results.ranks()))).encode())
            click.echo(f"Wrote {out}.")
