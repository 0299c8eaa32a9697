"""Safeguarded Anderson acceleration of any fixed-point map."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recon.driver import FixedPointMap, Update

_MEMORY = 5
_RIDGE = 1e-4  # keeps the small least-squares problem well posed, relative to its size
_LEAP_BUDGET, _LEAP_DECAY = 100.0, 1.1
#: In residuals. Near rounding level the mix is fitted to noise, and a long leap would upset warm-started inner solves.
_LONGEST_LEAP = 30.0


class Anderson:
    """Goes on from the mix of the last few T(x) whose residual is predicted to be least.

    Two safeguards. A leap that raises the residual is undone. The k-th leap is cut to a length of at most
    c / k^1.1, so leaps are summable errors of the plain iteration, which converges whenever it does without them.
    A slice's first `settles_at` calls, while its map still changes, are plain.
    """

    def __init__(self, apply: FixedPointMap, settles_at: Sequence[int] = ()) -> None:
        self._apply, self._settles_at, self._calls = apply, settles_at, 0
        self._histories: dict[int, _History] = {}

    def __call__(self, state: Tensor, running: Sequence[int]) -> Update:
        update = self._apply(state, running)
        self._calls += 1
        result = Update(update.state.clone(), update.image.clone(), update.change.clone(), update.size.clone())
        for index in running:
            if self._settles_at and self._calls <= self._settles_at[index]:
                continue
            own = Update(update.state[index], update.image[index], update.change[index], update.size[index])
            if index not in self._histories:
                self._histories[index] = _History(own)
            own = self._histories[index].next(state[index], own)
            result.state[index], result.image[index] = own.state, own.image
            result.change[index], result.size[index] = own.change, own.size
        return result


class _History:
    """One slice's last differences of T(x) and of T(x) - x, as real vectors."""

    def __init__(self, first: Update) -> None:
        self._accepted = first
        self._residual: Tensor | None = None
        self._outputs = _flat(first.state).new_empty(_MEMORY, len(_flat(first.state)))
        self._residuals = torch.empty_like(self._outputs)
        self._stored = self._leaps = 0
        self._budget = _LEAP_BUDGET * first.change

    def next(self, state: Tensor, update: Update) -> Update:
        # A NaN is let through, for the driver to see: it may be the denoiser's fault rather than the leap's.
        if self._stored and update.change > self._accepted.change:
            self._stored = 0
            return self._accepted
        residual, before, last = _flat(update.state - state), self._accepted, self._residual
        self._accepted, self._residual = update, residual
        if last is None or not update.change.isfinite():
            return update
        self._outputs[self._stored % _MEMORY] = _flat(update.state - before.state)
        self._residuals[self._stored % _MEMORY] = residual - last
        self._stored += 1
        return Update(update.state - self._leap(residual, update.state), update.image, update.change, update.size)

    def _leap(self, residual: Tensor, like: Tensor) -> Tensor:
        outputs, residuals = self._outputs[: self._stored], self._residuals[: self._stored]
        gram = (residuals @ residuals.T).double()
        lengths = gram.diagonal()
        weights = torch.linalg.solve_ex(gram + torch.diag(_RIDGE * lengths + 1e-60), (residuals @ residual).double())[0]
        leap = (weights.to(outputs.dtype) @ outputs).nan_to_num(0, 0, 0)
        self._leaps += 1
        longest = torch.minimum(self._budget / self._leaps**_LEAP_DECAY, _LONGEST_LEAP * residual.norm())
        leap *= (longest / leap.norm().clamp_min(1e-30)).clamp_max(1)
        return (leap.view(like.dtype) if like.is_complex() else leap).reshape(like.shape)


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
