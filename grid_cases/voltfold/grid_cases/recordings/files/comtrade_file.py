"""A run of phasors in COMTRADE (IEEE C37.111): a .cfg with its .dat, or one .cff."""

import re
from collections import Counter
from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.files.columns import ColumnNames
from voltfold.grid_cases.recordings.files.header import read_layout
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.text import decoded

_SECTION = re.compile(rb"(?:^|(?<=\n))(?:\xef\xbb\xbf)?--- *file type: *(\w+)[^\n]{0,80}\n", re.I)
_OPTIONS = {"ignore_warnings": True, "use_numpy_arrays": True, "use_double_precision": True}


def is_combined(content: bytes) -> bool:
    return bool(_SECTION.match(content))


def read_combined(name: str, content: bytes, names: ColumnNames) -> Recording:
    """The library takes a .cff only from a path, and then allocates whatever the file claims."""
    parts = _SECTION.split(content, maxsplit=4)
    sections = dict(zip(map(bytes.upper, parts[1::2]), parts[2::2], strict=True))
    if not {b"CFG", b"DAT"} <= sections.keys():
        raise InputError(name, "is no whole COMTRADE file: it needs a CFG and a DAT section.")
    return read_comtrade(name, sections[b"CFG"], sections[b"DAT"], names)


def read_comtrade(name: str, cfg: bytes, dat: bytes, names: ColumnNames) -> Recording:
    record = _parsed(name, decoded(cfg), dat)
    channels, clock_s = record.cfg.analog_channels, np.array(record.time, dtype=float)
    if len(clock_s) > 1 and clock_s[-1] == 0:  # as the library leaves the samples that it lacks
        raise _too_short(name, len(clock_s))
    # A phasor's magnitude and angle may share a name, and differ in the phase field.
    counts = Counter(channel.name for channel in channels)
    titles = [c.name if counts[c.name] == 1 else f"{c.name} {c.ph or c.uu}" for c in channels]
    columns = names.columns(titles, [channel.uu for channel in channels])
    layout = read_layout(name, titles, columns, names.grid)
    used = [column.index for column in layout.signals]
    ratios = np.array([_to_primary(channels[k]) for k in used])
    with np.errstate(all="ignore"):
        values: Reals = np.column_stack([record.analog[k] for k in used]) * ratios
        gains = np.abs([channels[k].a for k in used])
        is_whole = [_is_in_steps(record.analog[k], channels[k]) for k in used]
        steps = np.nan_to_num(gains * ratios * is_whole)
    return layout.recording(clock_s, values, 1 + np.arange(len(values)), steps)


def _parsed(name: str, cfg: str, dat: bytes) -> Any:
    """The counts in the .cfg are checked first, since the library allocates by them."""
    import comtrade  # only now, as it loads pandas

    try:
        lines = cfg.splitlines()
        if any(int(count) > len(lines) for count in re.findall(r"\d+", lines[1])):
            raise ValueError("it lists fewer channels than its second line says")
        header = comtrade.Cfg(ignore_warnings=True)
        header.read(cfg)
        samples = header.sample_rates[-1][1]
        if samples * (1 + header.analog_count + header.status_count / 8) > len(dat):
            raise _too_short(name, samples)
        record = comtrade.Comtrade(**_OPTIONS)
        is_text = header.ft.upper() == "ASCII"
        with np.errstate(all="ignore"):
            record.read(cfg, decoded(dat).strip("\x1a\r\n ") if is_text else dat)
    except InputError:
        raise
    except Exception as error:  # a malformed file fails inside the library in any way
        raise InputError(name, f"cannot be read as COMTRADE: {str(error)[:200]}.") from None
    return record


def _too_short(name: str, samples: int) -> InputError:
    return InputError(name, f"its data end before the {samples:,} samples that it announces.")


def _to_primary(channel: Any) -> float:
    is_secondary = channel.pors.upper() == "S" and not channel.uu.lower().startswith(("deg", "rad"))
    return float(channel.primary / channel.secondary) if is_secondary and channel.secondary else 1.0


def _is_in_steps(values: Reals, channel: Any) -> bool:
    """Whether it was stored as integers, so that its gain is its resolution."""
    raw = (values[np.isfinite(values)] - channel.b) / channel.a
    return bool(len(raw) and np.ptp(raw) > 0 and np.abs(raw - raw.round()).max() < 1e-3)
