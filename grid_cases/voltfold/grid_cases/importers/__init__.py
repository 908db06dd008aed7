"""Grids from PSS/E RAW files, MATPOWER case files and pandapower nets.

pandapower takes seconds to load, so the modules that need it are imported on first use.
"""

import re
from typing import Any

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.options import check_options
from voltfold.grid_cases.importers.psse.dyr.convert import with_dyr
from voltfold.grid_cases.importers.psse.raw.convert import read_raw
from voltfold.grid_cases.importers.psse.raw.sections import is_raw
from voltfold.grid_cases.importers.transient_loads import with_raw_loads, with_transient_loads
from voltfold.grid_cases.limit import MAX_BUSES, Limit
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.load_model import GivenLoadModel, read_load_model
from voltfold.grid_cases.network.loads import DEFAULT_BREAK_PU
from voltfold.grid_cases.quiet import quiet
from voltfold.grid_cases.text import decoded

__all__ = ["from_pandapower", "import_grid"]

MATLAB_CODE = re.compile(r"(?:^|\r)[ \t]*+(?:function\b|mpc\.\w|chgtab\b)", re.MULTILINE)
BINARY_KINDS = {
    b"MATLAB ": "a binary MATLAB .mat file",
    b"FuP_pHyS": "a PSS/E saved case (.sav)",
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\x80": "a Python pickle, which is never loaded",
    b"SQLite": "an SQLite database",
}
OTHER_PSSE_KINDS = {
    r"\s*+\d++[\s,]++'[A-Z]\w++ *'": "dynamic data, which goes in dyr, beside the RAW file",
    r'\s*+\{[^"]*+"(?:network|general)"\s*+:': "JSON format RAWX",
}
WHAT_IS_READ = (
    "Send a PSS/E RAW file (versions 30 to 35), a MATPOWER case (.m, from savecase) or a pandapower"
    " net (.json, from to_json)."
)
SEND_DYR = "Send PSS/E's dynamic data as text (.dyr)."


def import_grid(
    name: str,
    content: bytes,
    *,
    dyr: bytes | None = None,
    frequency_hz: float | None = None,
    load_break_pu: float = DEFAULT_BREAK_PU,
    load_model: GivenLoadModel | None = None,
    buses: Limit = MAX_BUSES,
) -> Grid:
    """The solved grid in a RAW, MATPOWER or pandapower JSON file. Nothing is executed.

    `dyr` is PSS/E's dynamic data, beside a RAW file.

    `load_model` is how loads follow the voltage in a transient: `impedance`, `current`, `power`, or
    shares such as `{"p": {"current": 1}, "q": {"impedance": 1}}`. By default, as in the file;
    for a RAW file, which describes only the power flow, it is that example.
    """
    check_options(frequency_hz, load_break_pu)
    model = None if load_model is None else read_load_model(load_model)
    text = _text_of(content)
    with quiet():
        if is_raw(text):
            case = read_raw(text, name, frequency_hz, buses)
            grid = case.grid if dyr is None else with_dyr(case, _text_of(dyr, "dyr", SEND_DYR))
            return with_raw_loads(grid, model, load_break_pu)
        if dyr is not None:
            raise InputError(
                "dyr",
                "goes with a PSS/E RAW file, and file is none. Check that the two are not swapped."
                " For another kind of grid, state the same models as dynamics.",
            )
        return with_transient_loads(_solved(text, name, frequency_hz, buses), model, load_break_pu)


def from_pandapower(
    net: Any,
    name: str,
    *,
    frequency_hz: float | None = None,
    load_break_pu: float = DEFAULT_BREAK_PU,
    load_model: GivenLoadModel | None = None,
) -> Grid:
    """The solved grid of a live pandapower net, which is left as it is."""
    check_options(frequency_hz, load_break_pu)
    model = None if load_model is None else read_load_model(load_model)
    with quiet():
        from voltfold.grid_cases.importers.pandapower.convert import grid_from_net

        return with_transient_loads(grid_from_net(net, name, frequency_hz), model, load_break_pu)


def _solved(text: str, name: str, frequency_hz: float | None, buses: Limit) -> Grid:
    for start, kind in OTHER_PSSE_KINDS.items():
        if re.match(start, text):
            raise refusal(f"this is PSS/E's {kind}. {WHAT_IS_READ}")
    if text.lstrip().startswith("{"):
        from voltfold.grid_cases.importers.pandapower.convert import grid_from_net
        from voltfold.grid_cases.importers.pandapower.json_file import read_net

        net = read_net(text)
        buses.check(len(net.bus), "file")
        return grid_from_net(net, name, frequency_hz)
    if MATLAB_CODE.search(text):
        from voltfold.grid_cases.importers.matpower.case import read_case
        from voltfold.grid_cases.importers.matpower.convert import grid_from_case

        case = read_case(text)
        buses.check(len(case.bus), "file")
        return grid_from_case(case, name, frequency_hz)
    raise refusal(
        f"this is neither a RAW file, a MATPOWER case nor a pandapower net. {WHAT_IS_READ}"
    )


def _text_of(content: bytes, field: str = "file", way_out: str = WHAT_IS_READ) -> str:
    for signature, kind in BINARY_KINDS.items():
        if content.startswith(signature):
            raise InputError(field, f"this is {kind}. {way_out}")
    text = decoded(content)
    if "\0" in text:
        raise InputError(
            field, f"this is binary data, or UTF-16 without a byte-order mark. {way_out}"
        )
    if not text.strip():
        raise InputError(field, f"the file is empty. {way_out}")
    return text
