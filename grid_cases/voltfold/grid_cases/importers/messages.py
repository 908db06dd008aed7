"""How an import words its refusals and its report."""

from collections.abc import Iterable

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

IDS_SHOWN = 5
USUAL_LOSSES = 0.05  # at most, as a share of the load


def refusal(problem: str) -> InputError:
    return InputError("file", quotable(problem))


def no_power_flow(dispatch_mw: float, load_mw: float, advice: str) -> InputError:
    totals = f"with {dispatch_mw:.6g} MW of generation dispatched against {load_mw:.6g} MW of load"
    placeholder = (
        "If the dispatch is only a placeholder, as in a case made for optimal power flow, solve an "
        "OPF or redispatch first."
    )
    if dispatch_mw > (1 + USUAL_LOSSES) * load_mw:
        advice = f"The slack would have to take the surplus. {placeholder} {advice}"
    elif dispatch_mw < load_mw:
        advice = f"The slack has to supply the rest. {advice} {placeholder}"
    return refusal(f"the power flow does not converge, {totals}. {advice}")


def about(subject: str, ids: Iterable[object], most: int = IDS_SHOWN) -> list[str]:
    """One line of the report, or none when it concerns nothing."""
    names = list(ids)
    return [quotable(f"{subject} ({len(names)}): {some_of(names, most)}.")] if names else []


def about_branches(
    kept: Iterable[Branch], unreached: Iterable[object], invalid: Iterable[object]
) -> list[str]:
    return [
        *about("Branches dropped because an end is not energised", unreached),
        *about("Open branches dropped for want of an impedance", invalid),
        *about("Open branches, which an event can close", (b.id for b in kept if not b.in_service)),
    ]
