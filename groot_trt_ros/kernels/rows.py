"""A layer's input, and how a kernel that holds a whole row writes it in the layer's format."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from groot_trt_ros.kernels.launch import await_inputs, describe, overlap_options
from groot_trt_ros.model import quantised
from groot_trt_ros.model.layers import Linear
from groot_trt_ros.model.quantised import Int8Linear, QuantisedLinear

FP8_TOP, INT8_TOP = tl.constexpr(quantised.FP8_TOP), tl.constexpr(quantised.INT8_TOP)
ROTATED, TINY = tl.constexpr(quantised.ROTATED), tl.constexpr(quantised.TINY)


class Rows(NamedTuple):
    """Plain values, or 8-bit ones with a float32 scale for each row."""

    values: Tensor
    scales: Tensor | None = None


def rows_for(layer: Linear | None, like: Tensor, width: int, dtype: torch.dtype) -> Rows:
    """Allocate as many rows as `like` has, in the format that `layer` takes, or else in `dtype`."""
    shape = like.shape[:-1]
    if not isinstance(layer, QuantisedLinear):
        return Rows(like.new_empty(*shape, width, dtype=dtype))
    values = like.new_empty(*shape, width, dtype=layer.storage)
    return Rows(values, like.new_empty(shape, dtype=torch.float32))


def row_options(layer: Linear | None, out: Rows) -> dict[str, Any]:
    """Launch options for a kernel that has a program for each row, and calls `store_row`."""
    width, device = out.values.shape[-1], out.values.device
    block, balance, rotation = triton.next_power_of_2(width), None, None
    if isinstance(layer, Int8Linear):  # The rotation is a product, which needs 16 rows.
        block, balance, rotation = max(block, 16 * quantised.ROTATED), layer.balance, layer.rotation
    # A large GPU waits for the slowest row, and a small one for all the work.
    crowd = out.values.numel() / width / describe(device).processors
    warps = min(4, block // 2048) if crowd > 4 else min(8 if crowd > 2 else 16, block // 128)
    return {
        "out": out.values,
        "scales": out.scales,
        "balance": balance,
        "rotation": rotation,
        "WIDTH": width,
        "BLOCK": block,
        "num_warps": max(1, warps),
        **overlap_options(device),
    }


def converted_for(layer: Linear, x: Tensor) -> Rows:
    """Give plain values the format that `layer` takes."""
    if not isinstance(layer, QuantisedLinear):
        return Rows(x)
    out = rows_for(layer, x, x.shape[-1], x.dtype)
    _convert[(x.shape[:-1].numel(),)](x.contiguous(), **row_options(layer, out))
    return out


@triton.jit
def _convert(
    x: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    balance: tl.tensor,
    rotation: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    factors, matrix = load_axes(balance, rotation, WIDTH, BLOCK)
    await_inputs(OVERLAP)
    values = tl.load(x + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
    store_row(values, out, scales, factors, matrix, WIDTH, BLOCK)


@triton.jit
def load_axes(
    balance: tl.tensor, rotation: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """INT8's change of axes, for `store_row`. These are weights, so they can be read early."""
    factors, matrix = 0.0, 0.0
    if rotation is not None:
        column, side = tl.arange(0, BLOCK), tl.arange(0, ROTATED)
        factors = tl.load(balance + column, column < WIDTH, 0.0)
        matrix = tl.load(rotation + side[:, None] * ROTATED + side[None, :])
    return factors, matrix


@triton.jit
def store_row(
    values: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    factors: tl.tensor,
    matrix: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    length: tl.tensor = None,
) -> None:
    """Store this program's row, whose `length` may be known. 8 bits are as from `quantise`."""
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    if scales is not None:
        values = tl.where(column < WIDTH, values, 0.0)
        if out.dtype.element_ty == tl.int8:
            groups = tl.reshape((values * factors).to(matrix.dtype), (BLOCK // ROTATED, ROTATED))
            values = tl.reshape(tl.dot(groups, matrix), (BLOCK,))
            # The bits of sizes order as the sizes do. Unlike a float's maximum, this keeps a NaN.
            largest = tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
            scale = (largest.to(tl.float32, bitcast=True) + TINY) / INT8_TOP
            # Adding 1.5 x 2^23 rounds to a whole number in the lowest bits, faster than a cast.
            values = (values * (1 / scale) + 12582912.0).to(tl.int32, bitcast=True)
        else:
            if length is None:
                length = tl.sqrt(tl.sum(values * values))
            scale = length / FP8_TOP + TINY
            values *= 1 / scale
        tl.store(scales + row, scale)
    tl.store(out + row * WIDTH + column, values.to(out.dtype.element_ty), column < WIDTH)
