"""A trained fleet model: its networks, what it was validated on, and its form in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.estimation.decoder import CODES, FleetDecoder
from voltfold.models.grid.estimation.least_squares import FEATURES
from voltfold.models.grid.estimation.settings import NAMES, Ranges
from voltfold.models.hybrid.encoder import Encoder, Prior

WIDTH = 48
# The weights are a learner's `state_dict`, and these.
CODE = "fleet.code"  # (source, code) z_a where there is no window to read it from
NOISE = "fleet.noise_pu"  # () that it was trained with
RANGES = "fleet.ranges"  # (parameter, 2) that it was validated on
MARGINS = "fleet.margins"  # (2,) relative error beyond the fit's: the encoder's, then refined


def rates_of(parameters: Reals) -> Reals:
    """(..., 2): k_p and tau_p to z_e, which is k_p/tau_p and 1/tau_p; or z_e back to those."""
    gain, time_s = parameters[..., 0], parameters[..., 1]
    return np.stack([gain / time_s, 1 / time_s], axis=-1)


parameters_of = rates_of  # the map is its own inverse


def by_bus(grid: Grid, values: Reals) -> dict[str, dict[str, float]]:
    """(source, parameter), in the form of a scenario's `parameters`."""
    pairs = zip(grid.sources, values.tolist(), strict=True)
    return {source.bus: dict(zip(NAMES, own, strict=True)) for source, own in pairs}


def new_encoder(prior: Prior) -> Encoder:
    return Encoder.of_perceptrons(prior, FEATURES, CODES, WIDTH, anchored=True)


def check_fleet_grid(grid: Grid) -> None:
    if not grid.sources:
        raise InputError("grid", "has no sources, so there is no fleet to learn.")
    for source in grid.sources:
        stated = source.device.model_dump()
        if stated.get("x_pu") or not all(stated.get(name) for name in NAMES):
            raise InputError(
                "grid",
                f"the source at bus {source.bus} is not a droop inverter that holds its bus's"
                " voltage. A fleet needs droop or saturating_droop devices with x_pu 0 and a k_p"
                " above 0.",
            )


@dataclass(frozen=True, eq=False)
class Fleet:
    grid: Grid
    weights: Mapping[str, Tensor]
    encoder: Encoder
    decoder: FleetDecoder

    @classmethod
    def of(cls, grid: Grid, weights: Mapping[str, Tensor]) -> Self:
        """In double precision. Raises ValueError, or torch's RuntimeError, if they do not fit."""
        check_fleet_grid(grid)
        shapes = {CODE: (len(grid.sources), CODES), NOISE: (), RANGES: (2, 2), MARGINS: (2,)}
        for name, shape in shapes.items():
            if name not in weights or weights[name].shape != shape:
                raise ValueError(f"{name} is missing or has the wrong shape")
        encoder, decoder = new_encoder(Prior(torch.ones(2), torch.ones(2))), FleetDecoder()
        for prefix, network in (("encoder.", encoder), ("system.", decoder)):
            own = {k.removeprefix(prefix): t for k, t in weights.items() if k.startswith(prefix)}
            network.double().requires_grad_(False).load_state_dict(own)
        return cls(grid, weights, encoder, decoder)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges.model_validate(dict(zip(NAMES, self.weights[RANGES].tolist(), strict=True)))

    @property
    def noise_pu(self) -> float:
        return float(self.weights[NOISE])

    @cached_property
    def nominal(self) -> Reals:
        """(source, parameter): the grid's own, so a scenario means the same to its simulator."""
        stated = [source.device.model_dump() for source in self.grid.sources]
        return np.array([[values[name] for name in NAMES] for values in stated])

    @cached_property
    def code(self) -> Reals:
        return self.weights[CODE].double().numpy()

    @cached_property
    def units(self) -> UnitSet:
        hidden = tuple(map(tuple, self.decoder.hidden_weights().tolist()))
        outputs = output_weights(self.nominal, self.weight_terms(self.code)).tolist()
        return self.grid.assemble(
            [
                Unit(
                    source.bus,
                    source.rating_pu,
                    NeuralDroop(hidden_weights=hidden, output_weights=own),
                )
                for source, own in zip(self.grid.sources, outputs, strict=True)
            ]
        )

    def unit_parameters(self, weights: Reals) -> Reals:
        """(scenario, parameter) of `units`, from output weights by scenario and source."""
        [group] = self.units.groups
        places = group.parameters[group.equations.parameters["output_weights"]].T
        values = np.tile(self.units.parameters, (len(weights), 1))
        values[:, places] = weights.reshape(len(weights), *places.shape)
        return values

    def weight_terms(self, code: Reals) -> Reals:
        """(source, term, rate, feature) for z_a (source, code). See `output_weights`."""
        return self.decoder.weight_terms(torch.tensor(code)).numpy()


def output_weights(parameters: Reals, terms: Reals) -> Reals:
    """(..., source, rate, feature) as in a `NeuralDroop`, from parameters (..., source, 2).

    Element by element, so that a scenario's weights do not depend on how many there are.
    """
    fixed, by_drive, by_decay = np.moveaxis(terms, -3, 0)
    drive, decay = np.moveaxis(rates_of(parameters), -1, 0)[..., None, None]
    return np.asarray(fixed + drive * by_drive + decay * by_decay)
