"""A study's table, filtered by several verdicts."""

import csv
from itertools import combinations

from service.studies.study_calls import rows_of, run


def test_any_verdicts_can_be_paged_through_together(client):
    path = run(client, limits={"vm_min_pu": 0.92, "settling_s": 1.9})
    every = rows_of(client, path)
    assert len({row["verdict"] for row in every}) == 3
    for verdicts in combinations(["secure", "unsure", "insecure"], 2):
        wanted = [row for row in every if row["verdict"] in verdicts]
        query, paged = {"verdict": verdicts, "limit": 5, "offset": 0}, []
        while query["offset"] is not None:
            page = client.get(f"{path}/results", params=query).json()
            paged, query["offset"] = paged + page["rows"], page["next_offset"]
        assert (paged, page["total"]) == (wanted, len(wanted))
        text = client.get(
            f"{path}/results", params={"verdict": verdicts}, headers={"Accept": "text/csv"}
        ).text
        names = [row["name"] for row in csv.DictReader(text.splitlines())]
        assert names == [row["name"] for row in wanted]
