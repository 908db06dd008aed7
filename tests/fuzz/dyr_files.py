"""PSS/E DYR files, beside one RAW file."""

from fuzz import grids
from fuzz.raw_cases import mutated
from grid_cases.importers.psse.raw_samples import ROOT, TWO_AREA
from voltfold.grid_cases.importers.psse.dyr.models import standard_models

__all__ = ["check", "mutated", "seeds"]

RAW = TWO_AREA.read_bytes()
OTHERS = b"""1 'USRMDL' 1 'MINE' 5 0 0 1 0 0 7 /
2 'GENTPJ' 1 8 /
2 'MAXEX2' 1 /
3 'REEC_D' 1 /
4 'USRLOD' 1 'MOTOR' 12 1 /
Line 'Toggle' Line_8 2.0 /
"""


def check(content):
    return grids.check(RAW, dyr=content)


def with_defaults(name, model):
    """Its record, for the unit at bus 1."""
    fields = model.model_fields
    values = (fields[field].default if field in fields else 0 for field in model.record.values())
    return f"1 '{name}' 1 {' '.join(map(str, values))} /\n".encode()


def seeds():
    """The files of the tests, and each standard model on a unit that can take it."""
    files = [TWO_AREA.with_suffix(".dyr"), *(ROOT / "tests").rglob("*.dyr")]
    records = {name: with_defaults(name, model) for name, (_, model) in standard_models().items()}
    machine = records["GENROU"] + records["SEXS"]
    inverter = records["REGCA1"] + records["REECB1"]
    each = [(inverter if name.startswith("RE") else machine) + own for name, own in records.items()]
    return [*(file.read_bytes() for file in files), OTHERS, *each]
