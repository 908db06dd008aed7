"""Nothing is inside or secure on invented dynamics, unless the request accepts them."""

from dataclasses import replace

import pytest

from service.api.calls import as_npz, event, one, with_events
from service.studies.study_calls import rows_of, run
from small_grids import ring
from stated_machines import stated_card, stated_model

STEP = with_events(event("load_step", bus="4", dp_mw=1))
FAULT = with_events(event("fault", bus="4", clear_s=0.55, x_pu=2))
OVERLOAD = with_events(event("load_step", bus="6", dp_mw=60, dq_mvar=60))


@pytest.fixture(autouse=True)
def _assumed_ring(services):
    first, *others = ring().sources
    grid = replace(ring(), sources=(replace(first, assumed=True), *others))
    services.grids.add(grid)
    services.models.add("ring", stated_model(grid), stated_card(grid))


@pytest.mark.parametrize("target", [{"model": "ring@1"}, {"grid": "ring"}])
def test_a_rollout_is_outside_with_the_way_out(client, target):
    for _ in range(2):  # the second time round, small requests are merged
        refused = one(client, STEP, **target)
        accepted = one(client, STEP, accept_assumed=True, **target)
        assert (refused["trust"]["level"], refused["trust"]["error_estimate"]) == ("outside", None)
        assert "accept_assumed" in refused["trust"]["reasons"][0]
        assert accepted["trust"]["level"] == "inside"
        assert accepted["voltages"] == refused["voltages"]
    assert set(as_npz(client, *[STEP] * 3000, **target)["trust"]) == {"outside"}


@pytest.mark.parametrize("simulate_unsure", [False, True])
def test_a_study_says_unsure_at_best(client, simulate_unsure):
    def rows(**fields):
        path = run(client, model="ring@1", scenarios=[STEP, FAULT, OVERLOAD], **fields)
        return sorted(rows_of(client, path), key=lambda row: row["scenario"])

    fields = {"simulate_unsure": simulate_unsure, "critical_clearing": True}
    assumed, accepted = rows(**fields), rows(accept_assumed=True, **fields)
    assert [row["verdict"] for row in assumed] == ["unsure", "unsure", "insecure"]
    assert all("accept_assumed" in row["reasons"][-1] for row in assumed)
    assert [row["verdict"] for row in accepted] == ["secure", "secure", "insecure"]
    assert assumed[1]["critical_clearing_s"] == 0 < accepted[1]["critical_clearing_s"]
