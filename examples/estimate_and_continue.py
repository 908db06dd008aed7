"""Reads a fleet's parameters off two seconds of noisy voltages, then asks what a trip would do.

Needs a running `voltfold serve`, at VOLTFOLD_URL if not at the default address. The service's
simulator stands in for the measurements.
"""

import numpy as np

from voltfold.client import Client

TRUE = {bus: {"k_p": 7.5, "tau_p_s": 0.8} for bus in ("1", "3", "6", "8")}
SWING = {"1": {"va_degree": 8}, "3": {"va_degree": -6}, "8": {"va_degree": -6}}
TRIP = {"type": "trip_branch", "at_s": 0.5, "branch": "7"}

with Client() as client:
    run = client.simulation("ieee14-droop", voltages=SWING, parameters=TRUE, t_end_s=2, dt_s=0.02)
    re, im = np.random.default_rng(0).normal(0, 1e-4, (2, *run.voltages.shape))
    window = {"time_s": run.time_s, "voltages": run.voltages + re + 1j * im}

    estimate = client.estimate("ieee14-fleet", **window, refine=True)
    for bus, values in estimate.parameters.items():
        spread = estimate.outputs["uncertainty"][bus]
        print(f"bus {bus}:", *(f"{k} {values[k]:.3f} +- {spread[k]:.3f}" for k in values))

    rollout = client.rollout("ieee14-fleet", history=window, events=[TRIP])
    print(f"lowest voltage {rollout.vm_pu.min():.3f} pu; trust: {rollout.trust}")
