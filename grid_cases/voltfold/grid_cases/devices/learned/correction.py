"""The learned correction of a machine: what its expert's controls leave unexplained."""

from typing import Literal, Self

from pydantic import model_validator

from voltfold.grid_cases.devices.blocks import lag, soft_sign
from voltfold.grid_cases.devices.learned.layers import Matrix, product
from voltfold.grid_cases.devices.model import DeviceModel, Rates, Signals, States, TimeConstant

SIGNALS, OUTPUTS = 4, 3


class Correction(DeviceModel):
    """Adds to the mechanical power, the field voltage and the q axis's voltage.

    It reads the departures (dp, dq, dv, speed) from the scenario's own start, and linear filters
    of them. So it is exactly 0 at any operating point, also at one that it was not trained at.
    """

    type: Literal["correction"] = "correction"
    filter_weights: Matrix  # (filter, signal + filter)
    filter_lags_s: tuple[TimeConstant, ...]
    hidden_weights: Matrix  # (neuron, signal + filter)
    biases: tuple[float, ...]
    output_weights: Matrix  # (output, signal + filter + neuron)

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        filters, neurons = len(self.filter_lags_s), len(self.biases)
        matrices = self.filter_weights, self.hidden_weights, self.output_weights
        if [[len(row) for row in matrix] for matrix in matrices] != [
            [SIGNALS + filters] * filters,
            [SIGNALS + filters] * neurons,
            [SIGNALS + filters + neurons] * OUTPUTS,
        ]:
            raise ValueError("its weights do not fit each other")
        return self

    def state_sizes(self) -> dict[str, float]:
        return {f"filter_{k}": 3.0 for k in range(len(self.filter_lags_s))}

    def initialise(self, unit: Signals) -> States:
        return States(**dict.fromkeys(self.state_sizes(), 0.0))

    def rates(self, x: States, unit: Signals) -> Rates:
        filters = {name: getattr(x, name) for name in self.state_sizes()}
        inputs = [unit.dp, unit.dq, unit.dv, unit.speed_rad_s, *filters.values()]
        drives = zip(filters, product(self.filter_weights, inputs), self.filter_lags_s, strict=True)
        rates = {name: lag(filters[name], drive, lag_s)[1] for name, drive, lag_s in drives}
        sums = zip(product(self.hidden_weights, inputs), self.biases, strict=True)
        neurons = [soft_sign(z + bias) - soft_sign(bias) for z, bias in sums]
        power, field_voltage, unit.q_axis_voltage = product(self.output_weights, inputs + neurons)
        unit.mechanical_power += power
        unit.field_voltage += field_voltage
        return rates
