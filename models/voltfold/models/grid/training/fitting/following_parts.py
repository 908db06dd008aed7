"""The parts of a grid-following inverter: WECC's generic models, with priors from usual plants."""

from functools import partial
from itertools import product
from types import SimpleNamespace

from voltfold.grid_cases.devices.unit import GENERATOR
from voltfold.models.grid.training.fitting.kind import Part, Prior, Site, Values, positive, same
from voltfold.models.grid.training.fitting.machine_parts import lag

ELECTRICAL, PLANT = "electrical_control", "plant_control"
OPEN = 1e3  # a limit that the current limit makes needless
_OPEN = "injection", "power", "voltage", "reactive"


def _converter(c: SimpleNamespace, site: Site) -> Values:
    return same("converter_s", "full_active_pu", "overvoltage_pu")(c, site) | {
        "no_active_pu": c.full_active_pu - c.fading_pu,
        "recovery_pu_per_s": c.recovery_pu_per_s * site.size,
        "overvoltage_gain": c.overvoltage_gain * site.size,
        "reactive_min_pu": site.current.imag - site.reactive_span - c.absorbing_room_pu * site.size,
    }


CONVERTER = Part(
    GENERATOR,
    "regca1",
    "grid-following inverter",
    {
        "converter_s": lag(0.03),
        "full_active_pu": Prior(0.85, 0.15, 0.1, 1.1),
        "fading_pu": positive(0.4, 0.5, 0.05, 1.1),
        "recovery_pu_per_s": positive(10, 1.5, 0.05, 1e3),
        "overvoltage_pu": Prior(1.2, 0.1, 1.1, 2),
        "overvoltage_gain": positive(0.5, 1, 1e-3, 5),
        "absorbing_room_pu": Prior(0.8, 0.5, 1e-3, 10),
    },
    _converter,
)
LOW_VOLTAGE_LOGIC = Part(
    GENERATOR,
    "regca1",
    "low-voltage power logic",
    {
        "logic_zero_pu": Prior(0.45, 0.15, 0, 0.75),
        "logic_break_pu": Prior(0.85, 0.07, 0.76, 0.94),
        "logic_share": positive(1.8, 0.7, 0.1, 100),  # of its starting current
        "logic_filter_s": lag(0.03),
    },
    lambda c, site: (
        same("logic_zero_pu", "logic_break_pu", "logic_filter_s")(c, site)
        | {"low_voltage_logic": 1, "logic_current_pu": c.logic_share * max(site.current.real, 0.05)}
    ),
)

_ELECTRICAL = {
    "voltage_filter_s": lag(0.02, 0.7),
    "dip_pu": Prior(0.85, 0.1, 0, 0.95),
    "swell_pu": Prior(1.15, 0.1, 1.06, 2),
    "deadband_pu": Prior(0.05, 0.05, 0, 0.5),
    "injection_gain": positive(2, 1.5, 1e-3, 100),
    "current_room_pu": positive(0.4, 1.2, 5e-3, 100),
    "power_lag_s": lag(0.03),
}
_FROM_ORDER = {"reactive_lag_s": lag(0.03)}
_VOLTAGE_LOOP = {
    "voltage_gain": positive(1, 1.5, 1e-3, 30),
    "voltage_integral_per_s": positive(10, 1.5, 1e-3, 300),
}
_HOLD = positive(0.1, 2, 5e-3, 30)
_REACTIVE_LOOP = {
    "reactive_gain": positive(0.1, 2, 1e-5, 10),
    "reactive_integral_per_s": positive(0.2, 1.5, 1e-3, 30),
    "hold_s": _HOLD,
    "held_injection_pu": Prior(0, 0.1, -1, 1),
}
_RIDE_THROUGH = {
    "hold_s": _HOLD,
    "shorted_limit_pu": Prior(1, 1, 1e-3, 100),  # of the reactive current, at 0 V
    "limit_slope": positive(2, 1.5, 1e-2, 100),
}


def _electrical(active_priority: int, c: SimpleNamespace, site: Site) -> Values:
    values = same("voltage_filter_s", "dip_pu", "swell_pu", "power_lag_s")(c, site) | {
        "active_priority": active_priority,
        "deadband_low_pu": -c.deadband_pu,
        "deadband_high_pu": c.deadband_pu,
        "injection_gain": c.injection_gain * site.size,
        "current_max_pu": abs(site.current) + c.current_room_pu * site.size,
        **dict.fromkeys((f"{name}_max_pu" for name in _OPEN), OPEN),
        **dict.fromkeys((f"{name}_min_pu" for name in _OPEN), -OPEN),
    }
    if hasattr(c, "reactive_lag_s"):
        values["reactive_lag_s"] = c.reactive_lag_s
    if hasattr(c, "voltage_gain"):
        values |= {name: getattr(c, name) * site.size for name in _VOLTAGE_LOOP}
        values |= {"voltage_loop": 1, "reactive_loop": int(hasattr(c, "reactive_gain"))}
    if hasattr(c, "reactive_gain"):
        values |= {
            "reactive_gain": c.reactive_gain / site.size,
            "reactive_integral_per_s": c.reactive_integral_per_s / site.size,
            "injection_hold_s": c.hold_s,
            "held_injection_pu": c.held_injection_pu * site.size,
        }
    if hasattr(c, "limit_slope"):
        values |= {
            "injection_hold_s": -c.hold_s,
            "reactive_limit_1_pu": c.shorted_limit_pu * site.size,
            "reactive_voltage_2_pu": 1.0,
            "reactive_limit_2_pu": (c.shorted_limit_pu + c.limit_slope) * site.size,
        }
    return values


# Each first with priority for the reactive current.
ELECTRICAL_CONTROLS = [
    Part(ELECTRICAL, model, words, _ELECTRICAL | more, partial(_electrical, active_priority))
    for active_priority in (0, 1)
    for model, words, more in (
        ("reecb1", "reactive current on the voltage's error", _FROM_ORDER),
        ("reeca1", "reactive current in dips", _FROM_ORDER | _RIDE_THROUGH),
        ("reecb1", "voltage control", _VOLTAGE_LOOP),
        ("reeca1", "coordinated control of Q and V", _VOLTAGE_LOOP | _REACTIVE_LOOP),
    )
]


def _plant(c: SimpleNamespace, site: Site) -> Values:
    return same("filter_s", "lag_s", "freeze_pu")(c, site) | {
        "gain": c.gain * site.size,
        "integral_per_s": c.integral_per_s * site.size,
        "reactive_droop_pu": c.reactive_droop_pu / site.size,
        "deadband_low_pu": -c.deadband_pu,
        "deadband_high_pu": c.deadband_pu,
        "error_max_pu": c.error_limit_pu,
        "error_min_pu": -c.error_limit_pu,
        "reactive_max_pu": OPEN,
        "reactive_min_pu": -OPEN,
    }


PLANT_CONTROL = Part(
    PLANT,
    "repca1",
    "plant control of the voltage",
    {
        "filter_s": lag(0.02, 0.7),
        "lag_s": lag(0.05, 1.5),
        "freeze_pu": Prior(0.7, 0.2, 0, 0.95),
        "gain": positive(1, 2, 1e-4, 100),
        "integral_per_s": positive(1, 2, 1e-4, 100),
        "reactive_droop_pu": Prior(0, 0.1, -1, 1),
        "deadband_pu": Prior(0, 0.02, 0, 0.2),
        "error_limit_pu": positive(0.3, 1, 0.01, 10),
    },
    _plant,
)
LINE_DROP = Part(
    PLANT,
    "repca1",
    "line-drop compensation",
    {"line_x_pu": Prior(0.1, 0.5, -1, 5)},
    lambda c, site: {"line_drop_compensation": 1, "line_x_pu": c.line_x_pu / site.size},
)
FREQUENCY_CONTROL = Part(
    PLANT,
    "repca1",
    "frequency droop",
    {
        "power_gain": positive(0.3, 1.5, 1e-3, 10),
        "power_integral_per_s": positive(0.5, 1.5, 1e-3, 30),
        "power_lag_s": lag(0.1),
        "overfrequency_gain": positive(20, 1, 1e-2, 500),
        "underfrequency_gain": positive(10, 2, 1e-2, 500),
        "headroom_pu": Prior(0.1, 0.2, 0, 10),
    },
    lambda c, site: (
        same("power_gain", "power_integral_per_s", "power_lag_s")(c, site)
        | {
            "frequency_control": 1,
            "power_filter_s": 0.02,
            "overfrequency_gain": c.overfrequency_gain * site.size,
            "underfrequency_gain": c.underfrequency_gain * site.size,
            "power_max_pu": site.power + c.headroom_pu * site.size,
            "power_min_pu": -OPEN,
        }
    ),
)

# Limits and thresholds, and the values that are tried for each.
_THRESHOLDS = {
    "full_active_pu": (1.05, 0.9, 0.7, 0.5),
    "recovery_pu_per_s": (300, 10, 3, 1, 0.3),
    "absorbing_room_pu": (3, 0.5, 0.2, 0.1, 0.05, 0.02, 0.005),
    f"{ELECTRICAL}.dip_pu": (0.9, 0.85, 0.8, 0.75, 0.7, 0.5, 0),
    f"{ELECTRICAL}.swell_pu": (1.1, 1.15, 1.2, 2),
    f"{ELECTRICAL}.deadband_pu": (0, 0.02, 0.05, 0.1, 0.2),
    f"{ELECTRICAL}.current_room_pu": (10, 1, 0.5, 0.25, 0.1),
    f"{ELECTRICAL}.hold_s": (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1.5, 2, 3, 5),
    f"{PLANT}.freeze_pu": (0, 0.7, 0.8, 0.9),
    f"{PLANT}.error_limit_pu": (2, 0.1, 0.05),
    f"{PLANT}.headroom_pu": (1, 0.1, 0.03, 0),
}
TRIED: list[Values] = [
    *(
        {"logic_share": share, "logic_filter_s": lag_s}
        for share, lag_s in product((1.2, 2, 3, 5), (0.02, 0.05, 0.1))
    ),
    *({name: value} for name, values in _THRESHOLDS.items() for value in values),
    *(
        {
            f"{ELECTRICAL}.shorted_limit_pu": shorted,
            f"{ELECTRICAL}.limit_slope": slope,
            f"{ELECTRICAL}.current_room_pu": 10,  # which may have stood in for these
        }
        for shorted, slope in product((0.01, 0.25, 0.5, 1), (0.5, 1, 1.5, 2, 3))
    ),
]
OUTWARDS = dict.fromkeys(
    (
        "recovery_pu_per_s",
        "absorbing_room_pu",
        f"{ELECTRICAL}.current_room_pu",
        f"{ELECTRICAL}.shorted_limit_pu",
        f"{PLANT}.error_limit_pu",
        f"{PLANT}.headroom_pu",
    ),
    1,
)
# Where fits of a part start.
STARTS: dict[Part, list[Values]] = {
    part: [{"hold_s": 0.05}, {"hold_s": 1.5, "shorted_limit_pu": 0.2, "current_room_pu": 3}]
    for part in ELECTRICAL_CONTROLS
    if "hold_s" in part.priors
} | {
    PLANT_CONTROL: [{}, {"gain": 0.1, "integral_per_s": 0.1}],
    LINE_DROP: [{}, {"line_x_pu": 0.6}],
    LOW_VOLTAGE_LOGIC: [{}, {"logic_share": 3, "logic_filter_s": 0.1}],
}
ALL = (
    CONVERTER,
    LOW_VOLTAGE_LOGIC,
    *ELECTRICAL_CONTROLS,
    PLANT_CONTROL,
    LINE_DROP,
    FREQUENCY_CONTROL,
)
