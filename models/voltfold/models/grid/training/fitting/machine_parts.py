"""The parts of a machine, with priors from the usual ranges of machines and their controls."""

from types import SimpleNamespace

import numpy as np

from voltfold.grid_cases.devices.learned.correction import OUTPUTS, SIGNALS
from voltfold.grid_cases.devices.unit import CORRECTION, GENERATOR
from voltfold.models.grid.training.fitting.kind import Part, Prior, Site, Values, positive, same

SHORTEST_S = (
    0.01  # a faster lag would shorten every step of every rollout, and show in no recording
)
SMALLEST_REACTANCE_PU = 2e-3


def lag(typical_s: float, spread: float = 1.0) -> Prior:
    return positive(typical_s, spread, SHORTEST_S, 100.0)


def _part(role: str, model: str, words: str, **priors: Prior) -> Part:
    return Part(role, model, words, priors, same(*priors))


def _rotor(c: SimpleNamespace, site: Site) -> Values:
    return {"inertia_s": c.inertia_s * site.size, "damping_pu": c.damping_pu * site.size}


_ROTOR = {"inertia_s": positive(4, 1, 0.02, 1e3), "damping_pu": Prior(0, 3, -100, 1e4)}

CLASSICAL = Part(
    GENERATOR,
    "classical",
    "classical machine",
    _ROTOR | {"x_pu": positive(0.3, 1.5, 1e-4, 100), "damping_pu": Prior(0, 20, -100, 1e4)},
    lambda c, site: _rotor(c, site) | {"x_pu": c.x_pu / site.size * (site.impedance != 0)},
)


def _round_rotor(c: SimpleNamespace, site: Site) -> Values:
    """Each reactance is fitted as its step above the next smaller one, which keeps their order."""
    x_pu = c.x_share * max(site.impedance.imag * site.size, SMALLEST_REACTANCE_PU)
    xd_transient, xq_transient = x_pu + c.d_transient_step, x_pu + c.q_transient_step
    impedances = {
        "xd_pu": xd_transient + c.d_step,
        "xq_pu": xq_transient + c.q_step,
        "xd_transient_pu": xd_transient,
        "xq_transient_pu": xq_transient,
        "x_subtransient_pu": x_pu,
        "x_leakage_pu": x_pu * getattr(c, "leakage_share", 0.7),
        "r_pu": c.r_pu,
    }
    lags = {f"t{axis}_{speed}_s": 0 for axis in "dq" for speed in ("transient", "subtransient")}
    plain = same(*lags, "speed_voltage_share")(c, site) | {"saturation_knee_pu": 0.8}
    return _rotor(c, site) | plain | {name: z / site.size for name, z in impedances.items()}


ROUND_ROTOR = Part(
    GENERATOR,
    "round_rotor",
    "round-rotor machine",
    _ROTOR
    | {
        "x_share": positive(1, 0.7, 1e-2, 100),  # of the reactance that the events show
        "r_pu": Prior(0, 0.005, -0.05, 0.2),
        "d_transient_step": positive(0.1, 1, 1e-3, 10),
        "q_transient_step": positive(0.25, 1, 1e-3, 10),
        "d_step": positive(1.4, 0.7, 1e-2, 20),
        "q_step": positive(1.1, 0.7, 1e-3, 20),
        "td_transient_s": lag(6, 0.5),
        "tq_transient_s": lag(0.6),
        "td_subtransient_s": positive(0.035, 0.5, SHORTEST_S, 0.3),
        "tq_subtransient_s": positive(0.06, 0.5, SHORTEST_S, 0.5),
        "speed_voltage_share": Prior(0.5, 0.5, -1, 2),
    },
    _round_rotor,
)
SATURATION = Part(
    GENERATOR,
    "round_rotor",
    "saturation",
    {
        "saturation_gain": positive(2, 2, 1e-3, 300),
        "saturation_knee_pu": Prior(0.8, 0.15, 0, 1.3),
        "leakage_share": Prior(0.7, 0.2, 0.05, 0.99),
    },
    same("saturation_gain", "saturation_knee_pu"),
)


def _regulator(c: SimpleNamespace, site: Site) -> Values:
    plain = same("transducer_s", "avr_gain", "amplifier_s", "feedback_gain_s", "feedback_s")
    limits = same("output_min_pu", "output_max_pu", "bus_fed_share")
    return plain(c, site) | limits(c, site)


_REGULATOR = {
    "transducer_s": lag(0.02, 0.7),
    "avr_gain": positive(50, 1.2, 0.1, 2000),
    "amplifier_s": lag(0.04),
    "feedback_s": lag(1, 0.7),
    "output_min_pu": Prior(-6, 8, -100, 10),
    "output_max_pu": positive(8, 1, 0.05, 1000),
    "bus_fed_share": Prior(0.3, 0.5, 0, 1),
}
STATIC_EXCITER = Part(
    "exciter",
    "static_exciter",
    "static exciter",
    _REGULATOR | {"feedback_gain_s": positive(0.01, 2, 1e-6, 2)},
    _regulator,
)
DC_EXCITER = Part(
    "exciter",
    "dc_exciter",
    "DC exciter",
    _REGULATOR
    | {
        "feedback_gain_s": positive(0.07, 1, 1e-6, 2),
        "exciter_s": lag(0.5, 0.7),
        "exciter_constant": Prior(0.5, 0.7, -1, 10),
        "saturation_knee_pu": Prior(2, 1, 0, 20),
        "saturation_gain": positive(0.2, 2, 1e-4, 100),
        "speed_voltage_share": Prior(0.3, 0.5, 0, 1),
    },
    lambda c, site: (
        _regulator(c, site)
        | same("exciter_s", "exciter_constant", "saturation_knee_pu", "saturation_gain")(c, site)
        | same("speed_voltage_share")(c, site)
    ),
)
# These go with either exciter.
REGULATOR_EXTRAS = {
    model: Part(
        "exciter",
        model,
        "",
        {
            "lag_s": lag(3, 1.5),
            "lead_share": positive(0.5, 1, 0.01, 10),
            "error_limit_pu": positive(0.5, 1, 0.02, 10),
            "reactive_droop_pu": Prior(0, 0.03, -0.3, 0.3),
        },
        lambda c, site: (
            same("lag_s", "error_limit_pu")(c, site)
            | {
                "lead_s": c.lead_share * c.lag_s,
                "reactive_droop_pu": c.reactive_droop_pu / site.size,
            }
        ),
    )
    for model in ("static_exciter", "dc_exciter")
}

GOVERNOR = Part(
    "governor",
    "generic_governor",
    "governor",
    {
        "droop_pu": positive(0.05, 0.7, 1e-3, 1e3),
        "valve_s": lag(0.3),
        "reheater_s": lag(7, 0.7),
        "fast_share": Prior(0.4, 0.5, -3, 3),
        "headroom_pu": Prior(0.3, 0.3, 0, 10),
        "footroom_pu": Prior(0.5, 0.3, 0, 10),
        "opening_pu_per_s": positive(0.5, 1.5, 1e-3, 100),
        "closing_pu_per_s": positive(0.5, 1.5, 1e-3, 100),
    },
    lambda c, site: (
        same("valve_s", "reheater_s", "fast_share")(c, site)
        | {
            "droop_pu": c.droop_pu / site.size,
            "opening_pu_per_s": c.opening_pu_per_s * site.size,
            "closing_pu_per_s": c.closing_pu_per_s * site.size,
            "valve_max_pu": site.power + c.headroom_pu * site.size,
            "valve_min_pu": site.power - site.power_span - c.footroom_pu * site.size,
        }
    ),
)
GOVERNOR_LAGS = _part(
    "governor", "generic_governor", "", relay_s=lag(0.06, 1.5), chest_s=lag(0.06, 1.5)
)


def _stabiliser(c: SimpleNamespace, site: Site) -> Values:
    stages = [k for k in (1, 2, 3) if hasattr(c, f"lag_{k}_s")]
    leads = {
        f"lead_{k}_s": getattr(c, f"lead_{k}_share") * getattr(c, f"lag_{k}_s") for k in stages
    }
    return leads | same("washout_s", "limit_pu", *(f"lag_{k}_s" for k in stages))(c, site)


_STABILISER = {"washout_s": lag(6), "limit_pu": positive(0.08, 0.7, 1e-3, 2)}
SPEED_STABILISER = Part(
    "stabiliser",
    "generic_stabiliser",
    "stabiliser on speed",
    _STABILISER
    | {"speed_gain": positive(8, 1.5, 1e-3, 500)}
    | {f"lag_{k}_s": lag(0.05) for k in (1, 2, 3)}
    | {
        f"lead_{k}_share": positive(share, 1.2, 1e-2, 100)
        for k, share in ((1, 5), (2, 3), (3, 1.2))
    },
    lambda c, site: _stabiliser(c, site) | {"speed_gain": c.speed_gain},
)
POWER_STABILISER = Part(
    "stabiliser",
    "generic_stabiliser",
    "stabiliser on power",
    _STABILISER
    | {"power_gain": Prior(-0.3, 1, -100, 100)}
    | {f"lag_{k}_s": lag(lag_s, 1.5) for k, lag_s in ((1, 0.5), (2, 0.1))}
    | {f"lead_{k}_share": Prior(share, 3, 0, 100) for k, share in ((1, 0.5), (2, 1))},
    lambda c, site: _stabiliser(c, site) | {"power_gain": c.power_gain / site.size},
)

FILTERS, NEURONS = 3, 2


def _correction(c: SimpleNamespace, site: Site) -> Values:
    """The coordinates are for signals and outputs that swing by about 1."""
    per_signal = np.array([2 / site.size, 2 / site.size, 5, 0.5])
    per_input = np.r_[per_signal, np.ones(FILTERS)]
    outputs = np.array([[0.02 * site.size], [0.5], [0.02]])
    return {
        "filter_weights": c.filter_weights
        * per_input
        * (1 - np.eye(FILTERS, len(per_input), SIGNALS)),
        "filter_lags_s": c.filter_lags_s,
        "hidden_weights": c.hidden_weights * per_input,
        "biases": c.biases,
        "output_weights": outputs * c.output_weights * np.r_[per_input, np.ones(NEURONS)],
    }


LEARNED_CORRECTION = Part(
    CORRECTION,
    "correction",
    "learned correction",
    {
        "filter_weights": Prior(0, 3, shape=(FILTERS, SIGNALS + FILTERS)),
        "filter_lags_s": positive(0.4, 1.2, 0.03, 30)._replace(shape=(FILTERS,)),
        "hidden_weights": Prior(0, 1.5, shape=(NEURONS, SIGNALS + FILTERS)),
        "biases": Prior(0, 1, shape=(NEURONS,)),
        "output_weights": Prior(0, 0.5, shape=(OUTPUTS, SIGNALS + FILTERS + NEURONS)),
    },
    _correction,
)

# The limits, with the direction in which each opens.
OUTWARDS = {
    "exciter.output_min_pu": -1,
    "exciter.output_max_pu": 1,
    "exciter.error_limit_pu": 1,
    "governor.headroom_pu": 1,
    "governor.footroom_pu": 1,
    "governor.opening_pu_per_s": 1,
    "governor.closing_pu_per_s": 1,
    "stabiliser.limit_pu": 1,
}
ALL = (
    CLASSICAL,
    ROUND_ROTOR,
    SATURATION,
    STATIC_EXCITER,
    DC_EXCITER,
    *REGULATOR_EXTRAS.values(),
    GOVERNOR,
    GOVERNOR_LAGS,
    SPEED_STABILISER,
    POWER_STABILISER,
    LEARNED_CORRECTION,
)
