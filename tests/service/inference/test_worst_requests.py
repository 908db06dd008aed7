"""The most that a legal scenario can cost, and that nobody has to wait for it."""

import asyncio

import pytest

from service.api.asgi import Caller, until
from service.api.calls import MODEL, NUDGE, admittance, event, one, parts
from voltfold.models.grid.simulation.cpu import engine

STIFF = NUDGE | {"parameters": {"3": {"k_p": 1000, "tau_p_s": 0.001}}}
FAULTS = [event("fault", 3.5 * k, bus="4", clear_s=3.5 * k + 0.05, x_pu=0.2) for k in range(1000)]


@pytest.mark.parametrize("scale", [1, 1e4, 1e10])
def test_an_hour_with_a_thousand_events_ends_whatever_the_matrix(client, scale):
    scenario = {"events": FAULTS, "admittance": parts(scale * admittance())}
    rollout = one(client, scenario, t_end_s=3600, dt_s=100)
    assert (rollout["status"] == "ok") == (scale == 1)


def test_a_hang_up_stops_a_stiff_simulation_within_the_kernel(app, services, monkeypatch):
    run, outs = engine.run_scenarios, []
    monkeypatch.setattr(
        engine, "run_scenarios", lambda *given: outs.append(given[6]) or run(*given)
    )

    async def main():
        stiff = STIFF | {"events": FAULTS}
        caller = Caller(app, [stiff], grid=MODEL, t_end_s=3600, dt_s=100)
        await until(lambda: outs and outs[-1].voltages.shape[1] > 1)
        caller.hang_up.set()
        assert (await caller.ended()).status == 499

    asyncio.run(main())
    services.workers.close()  # waits for the threads
    assert outs[-1].stopped_at_s[0] < 1800
    assert outs[-1].steps[0] < 10**7  # of 46 million that it may take
