"""Tap and capability curves, which pandapower saves as objects. Only their points are read."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator, interp1d

from voltfold.grid_cases.importers.messages import refusal


def curve_from(index: int, saved: Any) -> Callable[[float], Any]:
    """Decoded only when called, since most curves belong to controllers and are never needed."""
    return partial(_value_at, index, saved)


def _value_at(index: int, saved: Any, at: float) -> Any:
    fields = saved["_object"]
    if isinstance(fields, str):
        fields = json.loads(fields)
    x, y = _points(fields["x_vals"]), _points(fields["y_vals"])
    if saved["_class"] == "Characteristic":
        return np.interp(at, x, y)
    if saved["_class"] != "SplineCharacteristic":
        raise refusal(
            f"characteristic {index} is a {str(saved['_class'])[:40]}, which is not supported. "
            "Use a Characteristic, or put a transformer's impedances into "
            "trafo_characteristic_table."
        )
    if fields.get("interpolator_kind") == "Pchip":
        return PchipInterpolator(x, y)(at)
    settings = {"kind": "quadratic", "fill_value": "extrapolate"} | fields
    settings |= fields.get("kwargs", {})
    fill = settings["fill_value"]
    fill = tuple(_points(fill)) if isinstance(fill, dict | list) else fill
    return interp1d(x, y, kind=settings["kind"], bounds_error=False, fill_value=fill)(at)


def _points(saved: Any) -> Any:
    """Arrays, tuples and NumPy numbers are saved in a wrapper."""
    cells = saved["_object"] if isinstance(saved, dict) else saved
    return np.array([cell["_object"] if isinstance(cell, dict) else cell for cell in cells], float)
