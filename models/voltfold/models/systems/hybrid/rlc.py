"""A driven series circuit of unknown L and C, whose resistor the expert leaves out."""

import torch
from torch import Tensor

from voltfold.models.hybrid.system import Box
from voltfold.models.systems.hybrid.parts import Correction, Network, Parameter
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.sources import Simulator


def source_v(time_s: Tensor) -> Tensor:
    return 1 + 2.5 * (2 * time_s).sin()


def lossless(time_s: Tensor, y: Tensor, z_e: Tensor) -> Tensor:
    """C dU/dt = I and L dI/dt = V(t) - U."""
    (voltage, current), (inductance, capacitance) = y.unbind(dim=1), z_e.unbind(dim=1)
    return torch.stack([current / capacitance, (source_v(time_s) - voltage) / inductance], dim=1)


def in_the_loop(voltage: Tensor, z_e: Tensor) -> Tensor:
    """The rates that a further voltage (row, 1) in series causes."""
    return voltage / z_e[:, :1] * z_e.new_tensor([0, 1])


def resistor(y: Tensor, z_e: Tensor, resistance: Tensor) -> Tensor:
    return in_the_loop(-resistance * y[:, 1:], z_e)


def unknown_element(network: Network, y: Tensor, z_e: Tensor) -> Tensor:
    """As a voltage it is the same for any L, which is what augmentation assumes of F_a."""
    return in_the_loop(network(y), z_e)


def charged(count: int, rng: torch.Generator) -> Tensor:
    return torch.stack([torch.randn(count, generator=rng), torch.zeros(count)], dim=1)


plugin = HybridPlugin(
    name="rlc",
    description="A driven series circuit of unknown L and C. The network learns its resistor.",
    api_version=1,
    state_shape=(2,),
    state_layout="the capacitor's voltage in V, then the current in A",
    parameters=(
        Parameter("inductance_h", training=(1, 3), wide=(1, 5)),
        Parameter("capacitance_f", training=(0.5, 1.5), wide=(0.5, 2.5)),
    ),
    expert=lossless,
    correction=Correction(inputs=2, outputs=1, rates=unknown_element),
    source=Simulator(
        missing=resistor, hidden=Box([1], [3]), starts=charged, shifted=((3, 5), (1, 2.5))
    ),
    sample_s=0.1,
    run_samples=201,
    history_samples=50,
    fitted_samples=80,
)
