"""A transformer's residual stream. Each addition waits for the next norm, to share its kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from groot_trt_ros.kernels.launch import await_inputs
from groot_trt_ros.kernels.rows import Rows, load_axes, row_options, rows_for, store_row
from groot_trt_ros.model.layers import LayerNorm, Linear, RmsNorm


class Residual:
    """The running sum, kept in float32 and read in the type that it started with."""

    def __init__(self, x: Tensor) -> None:
        self._x, self._dtype = x.contiguous(), x.dtype
        self._parts: Tensor | None = None

    def add(self, parts: Tensor) -> None:
        """Add the sum of [parts, ...]."""
        if self._parts is not None:
            self.value()
        self._parts = parts.contiguous()

    def value(self) -> Tensor:
        return self._settle(None, None, None, None, centre=False).values

    def through(self, norm: LayerNorm | RmsNorm, layer: Linear) -> Rows:
        if isinstance(norm, RmsNorm):
            return self.normed_for(layer, norm.weight, None, norm.eps, centre=False)
        return self.normed_for(layer, norm.weight, norm.bias, norm.eps)

    def normed_for(
        self,
        layer: Linear,
        gain: Tensor | None,
        shift: Tensor | None,
        eps: float,
        centre: bool = True,
    ) -> Rows:
        """Normalise the stream, into the format that `layer` takes."""
        return self._settle(layer, gain, shift, eps, centre)

    def _settle(
        self,
        layer: Linear | None,
        gain: Tensor | None,
        shift: Tensor | None,
        eps: float | None,
        centre: bool,
    ) -> Rows:
        """Do the addition that waits, and return the sum: normalised, unless `eps` is None."""
        x, parts = self._x, self._parts
        self._x, self._parts = torch.empty_like(x, dtype=torch.float32), None
        out = rows_for(layer, x, x.shape[-1], self._dtype)
        _add_and_norm[(x.shape[:-1].numel(),)](
            x,
            parts,
            gain,
            shift,
            self._x,
            eps or 0.0,
            NORMALISE=eps is not None,
            PARTS=0 if parts is None else len(parts),
            CENTRE=centre,
            **row_options(layer, out),
        )
        return out


@triton.jit
def _add_and_norm(
    x: tl.tensor,
    parts: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    total_out: tl.tensor,
    eps: float,
    out: tl.tensor,
    scales: tl.tensor,
    balance: tl.tensor,
    rotation: tl.tensor,
    NORMALISE: tl.constexpr,
    PARTS: tl.constexpr,
    CENTRE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start, column = tl.program_id(0) * WIDTH, tl.arange(0, BLOCK)
    at, inside = start + column, column < WIDTH
    factors, matrix = load_axes(balance, rotation, WIDTH, BLOCK)
    await_inputs(OVERLAP)
    gains = 1.0 if gain is None else tl.load(gain + column, inside)
    shifts = 0.0 if shift is None else tl.load(shift + column, inside)

    total, first = tl.load(x + at, inside, 0.0).to(tl.float32), tl.load(x + start).to(tl.float32)
    for part in tl.static_range(PARTS):
        added = parts + part * tl.num_programs(0) * WIDTH
        total += tl.load(added + at, inside, 0.0)
        first += tl.load(added + start)
    tl.store(total_out + at, total, inside)
    if NORMALISE:
        if CENTRE:
            # Each sum makes all of a row's threads wait, so these two are taken at once. Counting
            # from one of the row's own values keeps a large mean from swamping the variance.
            total = tl.where(inside, total - first, 0.0)
            mean, squares = tl.split(tl.sum(tl.join(total / WIDTH, total * total), 0))
            total, squares = total - mean, squares - WIDTH * mean * mean
        else:
            squares = tl.sum(total * total)
        factor = tl.rsqrt(squares / WIDTH + eps)
        total = total * factor * gains + shifts
    if NORMALISE and (gain is None and shift is None):
        store_row(total, out, scales, factors, matrix, WIDTH, BLOCK, tl.sqrt(squares) * factor)
    else:
        store_row(total, out, scales, factors, matrix, WIDTH, BLOCK)
