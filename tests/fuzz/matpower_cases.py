"""MATPOWER case files, of both versions of the format."""

from fuzz.grids import check
from fuzz.mutations import with_lines_changed, with_number_changed, with_word
from grid_cases.importers.samples import branch, bus, case, gen

__all__ = ["check", "mutated", "seeds"]

WORDS = (
    *"[ ] ( ) { } ; , : ' \" = == + - * / ^ .* ./ .^ ... % # @ ~ . [] (:,:) (end,1) 1:9e4".split(),  # noqa: SIM905
    *"end if else elseif for return function clear define_constants idx_bus PD BR_X".split(),  # noqa: SIM905
    *"mpc mpc.bus mpc.gen mpc.branch mpc.dcline mpc.baseMVA x Inf NaN pi sqrt( log(".split(),  # noqa: SIM905
    *("\n", "\r", "\n%{\n", "\n%}\n", " ", "\ufeff", "\xa0", "\x0c", "\x85", "²", "٣", "é"),
)
ARITHMETIC = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD] = idx_bus;
define_constants;
x = [1 -2, 3; 4 ...
  5 6]';
%{
remark
%}
mpc.bus_name = {'a'; "b"};
mpc.dcline = [1 2 1];
if x(1, 1) - 1
  mpc.baseMVA = 10;
elseif true
  mpc.bus(:, [PD, QD]) = mpc.bus(:, PD:QD) / 2^2;
else
  disp('no');
end
mpc.branch(end, BR_X) = sqrt(0.01) .* cos(pi / 8);
x = [x, x; x, x];
return
"""
EXTENSIONS = """
mpc.switch = [2 3 0 0 1 500 1; 3 4 0 0 0 500 1];
mpc.storage = [3 5 1 0 0 0 0 0 0 0 0 0 0 0 0 0 1];
mpc.dcline = [3 4 1 20 0 0 0 1.01 0.99 0 50 -50 50 -50 50 1 0.05];
"""


def seeds():
    meshed = case(
        [bus(1, 3), bus(2, 2, pd=20), bus(3, pd=50, qd=9, bs=5), bus(4, 4), bus(7)],
        [gen(1, pmax=90, qmax=40), gen(2, pg=30, vg=1.02, mbase=60), gen(2), gen(3, status=0)],
        [branch(1, 2, r=0.01, b=0.1), branch(2, 3, tap=0.98, shift=3), branch(3, 7)]
        + [branch(1, 3, status=0)] * 2,
    )
    first_version = case().replace("mpc = ", "[baseMVA, bus, gen, branch] = ").replace("mpc.", "")
    extended = case(
        [bus(1, 2), bus(2, pd=20), bus(3, pd=9), bus(4, 2)],
        [gen(1), "4 -30 -6 0 -6 1 100 1 0 -30"],
        [branch(1, 2), branch(1, 4)],
        EXTENSIONS,
    )
    texts = case(), case(tail=ARITHMETIC), meshed, first_version, extended
    return [text.encode() for text in texts]


def mutated(content, rng, scramble):
    luck = rng.random()
    if luck < 0.25:
        return with_number_changed(content, rng)
    if luck < 0.4:
        return with_lines_changed(content, rng)
    return with_word(content, WORDS, rng) if luck < 0.7 else scramble(content)
