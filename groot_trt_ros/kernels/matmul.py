"""Products with a large weight, in 16 or 8 bits, with the bias and the activation after them."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from groot_trt_ros.kernels.launch import (
    describe,
    overlap_options,
    prefetch,
    start_next_kernel,
    wait_for_last_kernel,
)
from groot_trt_ros.kernels.rows import Rows, converted_for, rows_for
from groot_trt_ros.kernels.tiles import FEW_ROWS, Tiles, choose_tiles
from groot_trt_ros.model.layers import Linear
from groot_trt_ros.model.quantised import Fp8Linear, QuantisedLinear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}

_MOST_PARTS = 5
_MANY_ROWS = 1024
_FEW_PROCESSORS = 32


def project(layer: Linear, x: Rows) -> Tensor:
    return project_in_parts(layer, x, most_parts=1)[0]


def project_in_parts(layer: Linear, x: Rows, most_parts: int = _MOST_PARTS) -> Tensor:
    """Return [parts, ...], whose sum is the product, so that a narrow layer fills the GPU too."""
    values, tiles = x.values, _tiles(layer, x, most_parts)
    if not tiles:
        return layer(values)[None]
    shape = (tiles.parts, *values.shape[:-1], len(layer.weight))
    out = values.new_empty(shape, dtype=layer.result_type)
    _launch(layer, x, Rows(out), tiles)
    return out


def project_and_activate(
    layer: Linear,
    x: Rows,
    activation: str,
    next_layer: Linear,
    bias_row: tuple[Tensor, Tensor] | None = None,
) -> Rows:
    """Return the product after one of `ACTIVATIONS`, as `next_layer` takes it.

    A layer without a bias may take one from `bias_row`: a table, and a constant index into it.
    """
    values, tiles = x.values, _tiles(layer, x, most_parts=1, activates=True)
    if not tiles:
        product = layer(values) + bias_row[0][bias_row[1]] if bias_row else layer(values)
        return converted_for(next_layer, ACTIVATIONS[activation](product))
    # FP8 can do with a bound for its scale. INT8 needs the whole row, and so a kernel of its own.
    at_once = isinstance(layer, Fp8Linear) and isinstance(next_layer, Fp8Linear)
    out = rows_for(next_layer if at_once else None, values, len(layer.weight), layer.result_type)
    _launch(layer, x, out, tiles, activation, bias_row)
    return out if at_once else converted_for(next_layer, out.values)


def _tiles(layer: Linear, x: Rows, most_parts: int, activates: bool = False) -> Tiles | None:
    """The tiles for this product, or None where cuBLAS is faster."""
    gpu, rows = describe(x.values.device), x.values.shape[:-1].numel()
    tiles = choose_tiles(gpu, rows, len(layer.weight), layer.weight[0].nbytes, most_parts)
    if x.scales is not None or rows <= FEW_ROWS:
        return tiles
    # For many rows in 16 bits, cuBLAS is hard to beat. It keeps the GPUs that were not measured.
    gains = activates or tiles.parts > 1 or gpu.processors <= _FEW_PROCESSORS
    return tiles if gains and gpu.is_recent and rows <= _MANY_ROWS else None


def _launch(
    layer: Linear,
    x: Rows,
    out: Rows,
    tiles: Tiles,
    activation: str = "",
    bias_row: tuple[Tensor, Tensor] | None = None,
) -> None:
    rows, (outputs, inputs) = x.values.shape[:-1].numel(), layer.weight.shape
    depth = tiles.depth_bytes // layer.weight.element_size()
    row_tiles = triton.cdiv(rows, tiles.rows + tiles.extra_rows)
    _matmul[row_tiles, triton.cdiv(outputs, tiles.columns), tiles.parts](
        x.values.contiguous(),
        x.scales,
        layer.weight,
        layer.scales if isinstance(layer, QuantisedLinear) else None,
        *(bias_row or (layer.bias, None)),
        *(layer.scale_bound if isinstance(layer, Fp8Linear) else (0.0, 0.0)),
        *out,
        rows,
        OUTPUTS=outputs,
        INPUTS=inputs,
        STEPS=triton.cdiv(inputs, tiles.parts * depth),
        ACTIVATION=activation,
        ROWS=tiles.rows,
        EXTRA=tiles.extra_rows,
        COLUMNS=tiles.columns,
        DEPTH=depth,
        num_stages=tiles.stages,
        num_warps=tiles.warps,
        maxnreg=min(255, 1024 // tiles.warps),  # Two tiles fit in a processor's registers.
        **overlap_options(x.values.device),
    )


@triton.jit
def _matmul(
    x: tl.tensor,
    x_scales: tl.tensor,
    weight: tl.tensor,
    weight_scales: tl.tensor,
    bias: tl.tensor,
    bias_row: tl.tensor,
    slope: float,
    offset: float,
    out: tl.tensor,
    out_scales: tl.tensor,
    rows: int,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    STEPS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    EXTRA: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    top, part = tl.program_id(0) * (ROWS + EXTRA), tl.program_id(2)
    row, column = top + tl.arange(0, ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    summed: tl.constexpr = tl.int32 if weight.dtype.element_ty == tl.int8 else tl.float32
    if bias_row is not None:
        bias += tl.load(bias_row) * OUTPUTS
    # Reading these before the loop saves time, but a large tile has no registers to keep them in.
    is_small: tl.constexpr = (ROWS + EXTRA) * COLUMNS <= 4096
    if is_small:
        column_scales = load_entries(weight_scales, column, OUTPUTS, 1.0)
        shift = load_entries(bias, column, OUTPUTS, 0.0)
    if OVERLAP:
        prefetch_rows(weight, tl.minimum(column, OUTPUTS - 1), part * STEPS * DEPTH, INPUTS)
        wait_for_last_kernel()
    if is_small:
        row_scales = load_entries(x_scales, row, rows, 1.0)

    if EXTRA:  # Tensor cores take few rows only in their second operand, so this is transposed.
        extra_row = top + ROWS + tl.arange(0, EXTRA)
        total, extra = tl.zeros((COLUMNS, ROWS), summed), tl.zeros((COLUMNS, EXTRA), summed)
    else:
        total = tl.zeros((ROWS, COLUMNS), summed)
    for step in range(STEPS):
        k = (part * STEPS + step) * DEPTH + tl.arange(0, DEPTH)
        values = load_tile(x, row, k, rows, INPUTS)
        weights = load_tile(weight, column, k, OUTPUTS, INPUTS)
        if EXTRA:
            more = load_tile(x, extra_row, k, rows, INPUTS)
            total = tl.dot(weights, tl.trans(values), total, out_dtype=summed)
            extra = tl.dot(weights, tl.trans(more), extra, out_dtype=summed)
        else:
            total = tl.dot(values, tl.trans(weights), total, out_dtype=summed)
    if OVERLAP:  # Any sooner, and the next kernel would pile up on the few idle processors.
        start_next_kernel()

    if not is_small:
        column_scales = load_entries(weight_scales, column, OUTPUTS, 1.0)
        shift = load_entries(bias, column, OUTPUTS, 0.0)
        row_scales = load_entries(x_scales, row, rows, 1.0)
    shift = tl.where(part == 0, shift, 0.0)
    out += part * rows * OUTPUTS
    if EXTRA:
        extra_scales = load_entries(x_scales, extra_row, rows, 1.0)
        extra = _result(tl.trans(extra), extra_scales, column_scales, shift, ACTIVATION)
        bound = extra_scales * slope + offset
        _store(extra, bound, out, out_scales, extra_row, column, rows, OUTPUTS)
        total = tl.trans(total)
    total = _result(total, row_scales, column_scales, shift, ACTIVATION)
    bound = row_scales * slope + offset
    _store(total, bound, out, out_scales, row, column, rows, OUTPUTS)


@triton.jit
def prefetch_rows(weight: tl.tensor, row: tl.tensor, first: int, WIDTH: tl.constexpr) -> None:
    """Fetch four cache lines of each row while the last kernel still runs. More would be slower."""
    lines = tl.arange(0, 4)[:, None] * (1024 // weight.dtype.element_ty.primitive_bitwidth)
    prefetch(weight + row[None, :] * WIDTH + tl.minimum(first + lines, WIDTH - 1))


@triton.jit
def load_entries(vector: tl.tensor, at: tl.tensor, length: int, OTHER: tl.constexpr) -> tl.tensor:
    """Load from a vector, which may be None."""
    entries = tl.full(at.shape, OTHER, tl.float32)
    if vector is not None:
        entries = tl.load(vector + at, at < length, OTHER).to(tl.float32)
    return entries


@triton.jit
def load_tile(
    matrix: tl.tensor, row: tl.tensor, k: tl.tensor, height: int, WIDTH: tl.constexpr
) -> tl.tensor:
    inside = (row[:, None] < height) & (k[None, :] < WIDTH)
    return tl.load(matrix + row[:, None] * WIDTH + k[None, :], inside, 0.0)


@triton.jit
def _result(
    total: tl.tensor,
    row_scales: tl.tensor,
    column_scales: tl.tensor,
    shift: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> tl.tensor:
    result = total.to(tl.float32) * row_scales[:, None] * column_scales[None, :] + shift[None, :]
    if ACTIVATION == "relu":  # Unlike a maximum, this keeps a NaN.
        result = tl.where(result < 0, 0.0, result)
    elif ACTIVATION == "silu":
        result *= tl.sigmoid(result)
    elif ACTIVATION == "gelu":  # 0.5 (1 + tanh(u)) is 1 / (1 + exp(-2u)). A division is slower.
        root = tl.rsqrt(1 + tl.exp2(result * (-2.3022081981 - 0.1029432396 * result * result)))
        result *= root * root
    return result


@triton.jit
def _store(
    result: tl.tensor,
    bound: tl.tensor,
    out: tl.tensor,
    out_scales: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: int,
    OUTPUTS: tl.constexpr,
) -> None:
    """Store a tile: as FP8, with `bound` for each row's scale, if there is a place for scales."""
    if out_scales is not None:
        if tl.program_id(1) == 0:
            tl.store(out_scales + row, bound, row < rows)
        result *= (1 / bound)[:, None]
    inside = (row[:, None] < rows) & (column[None, :] < OUTPUTS)
    tl.store(out + row[:, None] * OUTPUTS + column[None, :], result, inside)
