"""Records the traces beside this file with ANDES 2.0, which the `andes` extra installs:

    python tests/grid_cases/devices/andes_traces/record.py

Each DYR file goes with the RAW file in its folder, or else with examples/two_area.raw.
Loads are constant impedances.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
RAW = HERE.parents[3] / "examples" / "two_area.raw"
TIME_S = np.arange(151) * 0.04


def record(dyr):
    import andes

    fault, trip = json.loads((HERE / "events.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        # ANDES 2.0's ESDC1A fails to start. Above a field voltage of 0, IEEEX1 has its diagram.
        (own := Path(folder, dyr.name)).write_text(dyr.read_text().replace("ESDC1A", "IEEEX1"))
        options = {"setup": False, "no_output": True, "default_config": True}
        system = andes.load(str(next(dyr.parent.glob("*.raw"), RAW)), addfile=str(own), **options)
    ends = list(zip(system.Line.bus1.v, system.Line.bus2.v, strict=True))
    line = system.Line.idx.v[ends.index(tuple(map(int, trip["branch"].split("-")[:2])))]
    system.add(
        "Fault", bus=int(fault["bus"]), tf=fault["at_s"], tc=fault["clear_s"], xf=fault["x_pu"]
    )
    system.add("Toggle", model="Line", dev=line, t=trip["at_s"])
    system.setup()
    system.PFlow.run()
    system.TDS.config.tf, system.TDS.config.tstep, system.TDS.config.no_tqdm = TIME_S[-1], 0.002, 1
    assert system.TDS.run()
    machines, series, columns = system.GENROU, system.dae.ts, {"time_s": TIME_S}
    for k, bus in enumerate(machines.bus.v):
        for name, values in (
            ("speed_deviation_pu", series.x[:, machines.omega.a[k]] - 1),
            ("field_voltage_pu", series.y[:, machines.vf.a[k]]),
        ):
            columns[f"{name}_{bus}"] = np.interp(TIME_S, series.t, values)
    for bus in system.REGCA1.bus.v:
        vm_pu = series.y[:, system.Bus.v.a[system.Bus.idx2uid(bus)]]
        columns[f"vm_pu_{bus}"] = np.interp(TIME_S, series.t, vm_pu)
    table = np.column_stack(list(columns.values()))
    np.savetxt(dyr.with_suffix(".csv"), table, "%.5g", ",", header=",".join(columns), comments="")


if __name__ == "__main__":
    for each in sorted(HERE.rglob("*.dyr")):
        record(each)
