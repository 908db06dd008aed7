"""Small RAW files. Each function writes its record as a version has it, by default version 33."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
TWO_AREA = ROOT / "examples" / "two_area.raw"
MIDDLE = "transformers areas dc_lines vsc_lines"
GROUPS = "tables multi_terminal multi_section zones transfers owners facts"


def sections(version):
    if version == 30:
        return f"buses loads units lines {MIDDLE} switched {GROUPS}".split()
    switches, ends = "switches" * (version >= 34), ["gne", "motors", "substations"][: version - 31]
    return f"buses loads shunts units lines {switches} {MIDDLE} {GROUPS} switched".split() + ends


def bus(number, kind=1, vm=1, va=0, kv=230, name="", area=1, shunt="0, 0", version=33):
    start = f"{number},'{name:12}',{kv},{kind}"
    if version == 30:
        return f"{start},{shunt},{area},7,{vm},{va},9"
    return f"{start},{area},7,9,{vm},{va}" + ",1.1,0.9,1.1,0.9" * (version >= 33)


def load(at, p=0, q=0, current="0, 0", admittance="0, 0", status=1, more=""):
    return f"{at},'1 ',{status},1,1,{p},{q},{current},{admittance},1{more}"


def unit(
    at, p=0, q=0, id="1", vs=1, remote=0, mbase=200, x=0.25, status=1, q_range=(-9999, 9999),
    step_up="0, 0, 1", share=100, more="", version=33,
):  # fmt: skip
    node = "0," * (version == 35)
    return (
        f"{at},'{id:2}',{p},{q},{q_range[1]},{q_range[0]},{vs},{remote},{node}{mbase},0,{x},"
        f"{step_up},{status},{share},9999,-9999,{node}1,1.0{more}"
    )


def _rates(version):
    return "120,130,140" + ",0" * 9 * (version >= 34)


def line(start, end, x=0.1, r=0, b=0, circuit="1", ends="0,0,0,0", status=1, version=33):
    name = "'TIE'," * (version >= 34)
    return f"{start},{end},'{circuit:2}',{r},{x},{b},{name}{_rates(version)},{ends},{status},1"


def winding(ratio=1, nominal_kv=0, angle=0, table=0, control=0, version=33):
    node = "0," * (version == 35)
    return (
        f"{ratio},{nominal_kv},{angle},{_rates(version)},{control},0,{node}1.1,0.9,1.1,0.9,33,"
        f"{table},0,0"
    )


def transformer(ends, impedances, *windings, codes="1,1,1", core="0,0", status=1, more=""):
    start, end, third = (*ends, 0)[:3]
    windings = windings or [winding()] * len(ends)
    first = f"{start},{end},{third},'T ',{codes},{core},2,'BANK',{status},1,1.0{more}"
    return "\n".join([first, impedances, *windings])


def raw(version=33, header="0, 1, 50.0", **given):
    """By default 50 MW behind 0.1 pu of reactance, not solved. The buses start on line 4."""
    given = {
        "buses": [bus(1, 3, version=version), bus(2, version=version)],
        "loads": [load(2, 50)],
        "units": [unit(1, version=version)],
        "lines": [line(1, 2, version=version)],
    } | given
    assert set(given) <= set(sections(version))
    lines = [f"0, 100.0, {version}, {header} / a sample", "Its title", ""]
    if version >= 34:
        lines += ["GENERAL, THRSHZ=0.0002, PQBRAK=0.7", "0 / END OF SYSTEM-WIDE DATA"]
    for section in sections(version):
        lines += [*given.get(section, []), f"0 / END OF {section.upper()}"]
    return "\n".join([*lines, "Q", ""])


def dc_line(start, end, demand=100, mode=1):
    """At 200 kV, through 8 ohm."""
    converters = (f"{at},2,20,15,0,10,230,0.4,1,1.1,0.9,0.01,0,0,0,'1',0" for at in (start, end))
    return "\n".join([f"'POLE 1',{mode},8,{demand},200,0,0,0,'I',0,20,1", *converters])


def vsc_line(holding, feeding, fed_mw=40):
    """At 200 kV, with no resistance. Each converter loses 500 kW."""
    return (
        f"'LINK',1,0,1,1\n{holding},1,1,200,1.01,500,0,0,0,0,1,60,-60,0,100\n"
        f"{feeding},2,2,{fed_mw},0.8,500,0,0,0,0,1,60,-60,0,100"
    )


def everything(version):
    """One grid with what every version can hold, and the same in all of them."""
    v = {"version": version}
    switched = {30: "3,1,1.1,0.9,0,100,'',12", 32: "3,1,0,1,1.1,0.9,0,100,'',12"}
    switched[35] = "3,'1',1,0,1,1.1,0.9,0,0,100,'',12"
    table = "1,0.9,1.2,1.1,0.8" if version < 34 else "1,0.9,1.2,0,1.1,0.8,0,0,0,0"
    return raw(
        version,
        buses=[
            bus(1, 3, name="O'HARE, N/S", **v),
            bus(2, 2, area=2, kv=20, **v),
            bus(3, shunt="1, 8", **v),
            *(bus(k, **v) for k in (4, 5, 6)),
            bus(7, 4, **v),
        ],
        loads=[load(3, 60, 10, "5, 2", "3, -1"), load(4, 30, 5), load(5, 9, status=0)],
        **({} if version == 30 else {"shunts": ["3,'1',1,1,8", "4,'1',0,0,50"]}),
        units=[
            unit(1, vs=1.02, **v),
            unit(2, 40, id="G", vs=1.01, remote=5, q_range=(-50, 70), **v),
            unit(2, -5, id="SW", vs=1.01, remote=5, mbase=30, step_up="0.01, 0.1, 1.05", **v),
            unit(2, 99, id="X", status=0, **v),
        ],
        lines=[
            line(1, 3, r=0.01, b=0.04, ends="0.01,0.02,0,-0.03", **v),
            line(3, -4, **v),
            line(1, 4, status=0, **v),
            line(4, 6, x=0, **v),
            line(4, 7, **v),
        ],
        transformers=[
            transformer((5, 2), "0.002,0.1,50", winding(1.05, 0, 30, 1, **v), "1,0", codes="1,2,1"),
            transformer(
                (3, 4, 5), "0,0.1,100,0,0.2,100,0,0.15,100,1,0", *[winding(**v)] * 3, core="0,-0.01"
            ),
        ],
        areas=["2,0,0,10,'NORTH'"],
        dc_lines=[dc_line(1, 4, 20)],
        vsc_lines=[vsc_line(3, 4, 10)],
        tables=[table],
        multi_section=["1,4,'&1',3"],
        zones=["7,'Q'"],
        facts=["'SVC',6,0,1,0,0,1.0,20"],
        switched=[switched[max(first for first in switched if first <= version)]],
    )
