"""Reads a fleet's parameters off two seconds of noisy voltages, then asks what a trip would do.

Needs a running `voltfold serve`. The service's simulator stands in for the measurements.

    python examples/estimate_and_continue.py [http://127.0.0.1:8000]
"""

import json
import sys
from urllib.request import Request, urlopen

import numpy as np

SERVER = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
TRUE = {bus: {"k_p": 7.5, "tau_p_s": 0.8} for bus in ("1", "3", "6", "8")}


def post(path, **body):
    request = Request(
        SERVER + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urlopen(request) as reply:
        return json.load(reply)


swing = {"voltages": {"1": {"va_degree": 8}, "3": {"va_degree": -6}, "8": {"va_degree": -6}}}
run = post(
    "/v1/simulations",
    grid="ieee14-droop",
    t_end_s=2,
    dt_s=0.02,
    scenarios=[swing | {"parameters": TRUE}],
)
rng = np.random.default_rng(0)
voltages = run["rollouts"][0]["voltages"]
noisy = {part: rng.normal(values, 1e-4).tolist() for part, values in voltages.items()}
window = {"time_s": run["time_s"], "voltages": noisy}

estimate = post("/v1/estimates", model="ieee14-fleet", refine=True, **window)
for bus, values in estimate["parameters"].items():
    spread = estimate["uncertainty"][bus]
    print(f"bus {bus}:", *(f"{name} {values[name]:.3f} +- {spread[name]:.3f}" for name in values))

trip = {"type": "trip_branch", "at_s": 0.5, "branch": "7"}
reply = post(
    "/v1/rollouts",
    model="ieee14-fleet",
    outputs=["polar"],
    scenarios=[{"history": window, "events": [trip]}],
)
rollout = reply["rollouts"][0]
print(f"lowest voltage {np.min(rollout['voltages']['vm_pu']):.3f} pu; trust:", rollout["trust"])
