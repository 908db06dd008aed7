"""PSS/E RAW files, of each layout."""

from fuzz.grids import check
from fuzz.mutations import with_lines_changed, with_number_changed, with_word
from grid_cases.importers.psse.raw_samples import TWO_AREA, everything, raw, transformer, winding

__all__ = ["check", "mutated", "seeds"]

WORDS = (
    *(",", ",,", "'", '"', "''", "/", "@!", "-", "0", "Q", "1D3", "nan", "1_0", ":", "#2", "'1-'"),
    *("\n", "\r", "\n0\n", "\nQ\n", " ", "\t", "\x1a", "\ufeff", "\xa0", "\x85", "²", "٣", "ß"),
)
CONVERTERS = (f"{at},2,20,15,0,10,230,1,1,1.1,0.9,0.01,{mw}" for at, mw in ((1, 200), (2, -9)))


def seeds():
    codes = [
        transformer((1, 2), "2e5,0.1,50", winding(235, 225), "228,0", codes=each, core="9e3,0.01")
        for each in ("2,3,2", "2,3,1")
    ]
    rare = raw(
        transformers=codes,
        multi_terminal=["\n".join(["'HUB',2,1,1,1,1", *CONVERTERS, "1,1", "1,2,'1',1,5"])],
        facts=["'UPFC',1,2,1,10,2,1.0,30"],
        gne=["'BOX','MODEL',1,2,2,0,0\n1,1,0\n0, 0.5"],
        motors=["2,'M',1,1,2,1,1,1,1,1,10,0,1,4.0"],
    )
    texts = raw(), rare, *map(everything, (30, 33, 34, 35))
    return [TWO_AREA.read_bytes(), *(text.encode() for text in texts)]


def mutated(content, rng, scramble):
    luck = rng.random()
    if luck < 0.5:
        return with_number_changed(content, rng)
    if luck < 0.65:
        return with_lines_changed(content, rng)
    return with_word(content, WORDS, rng) if luck < 0.85 else scramble(content)
