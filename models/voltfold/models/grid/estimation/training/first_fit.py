"""A starting point for the decoder, found without an encoder and without labels.

A steeper bend and a larger k_p nearly cancel, so the loss has a long, flat valley. An encoder
and a decoder that learn together crawl along it. Here each window's z_e is instead solved exactly
at every step (variable projection), which takes the valley away.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from voltfold.models.grid.estimation.calculus import MODES
from voltfold.models.grid.estimation.decoder import CODES, FleetDecoder
from voltfold.models.hybrid.system import OBSERVED, Windows, count_of, pick
from voltfold.models.progress import Progress

MOST_ROWS = 3000  # the liveliest: the others say nothing about bends
ROUNDS, ITERATIONS = 8, 12


def fit_decoder(decoder: FleetDecoder, windows: Windows, progress: Progress) -> None:
    """In place, with z_a at 0."""
    swing = windows[OBSERVED][:, :MODES].square().sum(dim=1)
    lively = pick(windows, swing.argsort(descending=True, stable=True)[:MOST_ROWS])
    lively = {name: values.double() for name, values in lively.items()}
    angle, magnitude = lively[OBSERVED].split(MODES, dim=1)
    z_a = angle.new_zeros(count_of(lively), CODES)
    decoder.double()

    def angle_loss() -> Tensor:
        terms = decoder.fit_terms(lively, z_a)
        with torch.no_grad():  # at the minimum, z_e's own change does not alter the loss
            z_e = torch.linalg.solve(
                terms @ terms.mT + 1e-6 * torch.eye(2), terms @ angle[..., None]
            )
        return mse_loss((z_e * terms).sum(dim=1), angle).log()

    def magnitude_loss() -> Tensor:
        return mse_loss(decoder.magnitude_modes(lively, z_a), magnitude).log()

    bends = [decoder.output, decoder.steepness, decoder.bias]
    for done in _minimise([decoder.voltage], magnitude_loss, 3):
        progress.report(0.1 * done, "fitting the decoder")
    for done in _minimise(bends, angle_loss, ROUNDS):
        progress.report(0.1 + 0.9 * done, "fitting the decoder")
    decoder.float()


def _minimise(
    parameters: list[nn.Parameter], loss_of: Callable[[], Tensor], rounds: int
) -> Iterator[float]:
    """Yields the share done."""
    optimiser = torch.optim.LBFGS(
        parameters, max_iter=ITERATIONS, tolerance_change=1e-12, line_search_fn="strong_wolfe"
    )

    def with_gradient() -> Tensor:
        optimiser.zero_grad()
        loss = loss_of()
        loss.backward(inputs=parameters)
        return loss.detach()

    for done in range(1, rounds + 1):
        optimiser.step(with_gradient)
        yield done / rounds
