"""A few rows' queries and their attention over a memory, in one kernel."""

import math

import triton
import triton.language as tl
from torch import Tensor

from groot_trt_ros.kernels.attention import LOG2_E, attention
from groot_trt_ros.kernels.launch import (
    describe,
    overlap_options,
    start_next_kernel,
    wait_for_last_kernel,
)
from groot_trt_ros.kernels.matmul import load_entries, load_tile, prefetch_rows, project
from groot_trt_ros.kernels.rows import Rows
from groot_trt_ros.model.layers import Linear
from groot_trt_ros.model.quantised import QuantisedLinear

_ROWS, _HEAD, _DEPTH_BYTES, _STAGES = 16, 64, 256, 6  # of a tile


def project_and_attend(
    layer: Linear, x: Rows, heads: int, memory: Tensor, key_bias: Tensor | None
) -> Tensor:
    """Attend with the queries `layer(x)` to a memory, [B, keys, (keys' width, values' width)].

    The memory is read early, as weights are, so none of this package's kernels may have just
    written it.
    """
    (batch, rows, inputs), (_, keys, _) = x.values.shape, memory.shape
    gpu, size = describe(memory.device), len(layer.weight) // heads
    grid = triton.cdiv(rows, _ROWS), heads, batch
    tile_keys = max(16, triton.next_power_of_2(keys))
    needed = _STAGES * (_ROWS + _HEAD) * _DEPTH_BYTES + 2 * tile_keys * _HEAD * memory.itemsize
    # Each tile of rows reads the weight anew, which pays only while processors would be idle.
    if math.prod(grid) > gpu.processors or needed > gpu.shared_bytes or size > _HEAD:
        parts = (project(layer, x), *memory.chunk(2, -1))
        query, key, value = (part.unflatten(-1, (heads, -1)) for part in parts)
        return attention(query, key, value, key_bias)

    out = memory.new_empty(batch, rows, heads * size)
    _project_and_attend[grid](
        x.values.contiguous(),
        x.scales,
        layer.weight,
        layer.scales if isinstance(layer, QuantisedLinear) else None,
        layer.bias,
        memory,
        None if key_bias is None else key_bias.contiguous(),
        out,
        *memory.stride()[:2],
        rows,
        INPUTS=inputs,
        KEYS=keys,
        HEADS=heads,
        SIZE=size,
        ROWS=_ROWS,
        PADDED=_HEAD,
        TILE_KEYS=tile_keys,
        DEPTH=_DEPTH_BYTES // layer.weight.itemsize,
        num_stages=_STAGES,
        **overlap_options(memory.device),
    )
    return out


@triton.jit
def _project_and_attend(
    x: tl.tensor,
    x_scales: tl.tensor,
    weight: tl.tensor,
    weight_scales: tl.tensor,
    bias: tl.tensor,
    memory: tl.tensor,
    key_bias: tl.tensor,
    out: tl.tensor,
    memory_sample: int,
    memory_row: int,
    rows: int,
    INPUTS: tl.constexpr,
    KEYS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    head, sample = tl.program_id(1), tl.program_id(2)
    row = sample * rows + tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = head * SIZE + tl.arange(0, PADDED)
    row_end, column_end = (sample + 1) * rows, (head + 1) * SIZE
    in_head, index = tl.arange(0, PADDED)[None, :] < SIZE, tl.arange(0, TILE_KEYS)
    if OVERLAP:
        prefetch_rows(weight, tl.minimum(column, column_end - 1), 0, INPUTS)
    column_scales = load_entries(weight_scales, column, column_end, 1.0)
    shift = load_entries(bias, column, column_end, 0.0)
    memory += sample * memory_sample + index[:, None] * memory_row + column[None, :]
    keys = tl.load(memory, (index[:, None] < KEYS) & in_head, 0.0)
    values = tl.load(memory + HEADS * SIZE, (index[:, None] < KEYS) & in_head, 0.0)
    if OVERLAP:
        wait_for_last_kernel()
    row_scales = load_entries(x_scales, row, row_end, 1.0)
    biases = load_entries(key_bias, sample * KEYS + index, (sample + 1) * KEYS, 0.0)

    # Tensor cores take few rows only in their second operand, so this is transposed.
    summed: tl.constexpr = tl.int32 if weight.dtype.element_ty == tl.int8 else tl.float32
    total = tl.zeros((PADDED, ROWS), summed)
    for first in range(0, INPUTS, DEPTH):
        k = first + tl.arange(0, DEPTH)
        weights = load_tile(weight, column, k, column_end, INPUTS)
        inputs = load_tile(x, row, k, row_end, INPUTS)
        total = tl.dot(weights, tl.trans(inputs), total, out_dtype=summed)
    if OVERLAP:
        start_next_kernel()

    queries = tl.trans(total).to(tl.float32) * row_scales[:, None] * column_scales[None, :]
    scores = tl.dot((queries + shift[None, :]).to(keys.dtype), tl.trans(keys)) * SIZE**-0.5
    scores = tl.where(index[None, :] < KEYS, (scores + biases[None, :]) * LOG2_E, -1e30)
    shares = tl.exp2(scores - tl.max(scores, 1, keep_dims=True))
    mixed = tl.dot(shares.to(values.dtype), values) / tl.sum(shares, 1, keep_dims=True)
    at = row[:, None] * (HEADS * SIZE) + column[None, :]
    tl.store(out + at, mixed, (row[:, None] < row_end) & in_head)
