"""All branch faults of the 2,000-bus Texas case with its stated machines, through the server."""

from benchmarks.psse import screening
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import Verdict, figure
from benchmarks.speed.harness.setup import Setup

CASE, T_END_S, QUICK_SAMPLE = "texas2000", 5.0, 16
MOST_MINUTES, MOST_GB = 10, 4


def run(setup: Setup) -> list[Verdict]:
    files = (setup.case_file(f"{CASE}.{kind}") for kind in ("raw", "dyr"))
    study = screening.FaultStudy(*files, T_END_S, setup.size(None, QUICK_SAMPLE))
    result = screening.measured(screening.by_the_client, study)
    report.paragraph(
        f"`{CASE}`, {T_END_S:g} s for each fault, from the server's start to the last row."
    )
    report.table(screening.TITLES, [result.cells])
    minutes, peak_gb = result.wall_s / 60, result.peak_gb
    return [
        Verdict(
            f"All branch faults of `{CASE}` in ≤ {MOST_MINUTES} minutes and {MOST_GB} GB",
            f"{len(result.rows):,} faults in {figure(minutes)} minutes and {figure(peak_gb)} GB",
            setup.size(minutes <= MOST_MINUTES and peak_gb <= MOST_GB, None),
        )
    ]
