"""Attention over short sequences, read in place from a joint projection."""

import triton
import triton.language as tl
from torch import Tensor

from groot_trt_ros.kernels.launch import await_inputs, describe, overlap_options, prefetch

LOG2_E = tl.constexpr(1.4426950408889634)  # The hardware's exponential is to base 2.


def attention(
    query: Tensor, key: Tensor, value: Tensor, key_bias: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Compute `model.layers.attention`. Within a row, each tensor's heads must be contiguous."""
    (batch, rows, heads, size), keys = query.shape, key.shape[1]
    out = query.new_empty(batch, rows, heads * size)
    padded = max(16, triton.next_power_of_2(size))
    enough_tiles = 3 * batch * heads * triton.cdiv(rows, 64) >= describe(query.device).processors
    tile_rows = 64 if enough_tiles else 16
    tile_keys = max(16, min(triton.next_power_of_2(keys) if keys <= 128 else 64, 8192 // padded))
    _attention[triton.cdiv(rows, tile_rows), heads, batch](
        query,
        key,
        value,
        None if key_bias is None else key_bias.contiguous(),
        out,
        *query.stride()[:2],
        *key.stride()[:2],
        *value.stride()[:2],
        rows,
        KEYS=keys,
        GROUP=heads // key.shape[2],
        CAUSAL=causal,
        SIZE=size,
        PADDED=padded,
        TILE_ROWS=tile_rows,
        TILE_KEYS=tile_keys,
        num_stages=3 if padded <= 64 else 2,
        **overlap_options(query.device),
    )
    return out


@triton.jit
def _attention(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    key_bias: tl.tensor,
    out: tl.tensor,
    query_sample: int,
    query_row: int,
    key_sample: int,
    key_row: int,
    value_sample: int,
    value_row: int,
    rows: int,
    KEYS: tl.constexpr,
    GROUP: tl.constexpr,
    CAUSAL: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    head, sample = tl.program_id(1), tl.program_id(2).to(tl.int64)
    row = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    axis = tl.arange(0, PADDED)[None, :]
    query += sample * query_sample + head * SIZE
    key += sample * key_sample + head // GROUP * SIZE
    value += sample * value_sample + head // GROUP * SIZE
    if OVERLAP and KEYS <= TILE_KEYS:  # The DiT's memories have left the cache since the last step.
        every = tl.minimum(tl.arange(0, TILE_KEYS), KEYS - 1)[:, None]
        ends = tl.arange(0, 2)[None, :] * (SIZE - 1)
        prefetch(key + every * key_row + ends)
        prefetch(value + every * value_row + ends)
    await_inputs(OVERLAP)

    queries = tl.load(query + row * query_row + axis, (row < rows) & (axis < SIZE), 0.0)
    # A softmax in pieces: the sums so far are rescaled whenever a higher score turns up.
    highest = tl.full((TILE_ROWS, 1), -1e30, tl.float32)
    weight_sum = tl.zeros((TILE_ROWS, 1), tl.float32)
    mixed = tl.zeros((TILE_ROWS, PADDED), tl.float32)
    end = tl.minimum((tl.program_id(0) + 1) * TILE_ROWS, KEYS) if CAUSAL else KEYS
    for first in range(0, end, TILE_KEYS):
        index = first + tl.arange(0, TILE_KEYS)
        present = (index[:, None] < KEYS) & (axis < SIZE)
        keys = tl.load(key + index[:, None] * key_row + axis, present, 0.0)
        values = tl.load(value + index[:, None] * value_row + axis, present, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (SIZE**-0.5 * LOG2_E)
        if key_bias is not None:
            scores += (
                tl.load(key_bias + sample * KEYS + index, index < KEYS, 0.0).to(tl.float32)[None, :]
                * LOG2_E
            )
        if KEYS % TILE_KEYS:
            scores = tl.where(index[None, :] < KEYS, scores, -1e30)
        if CAUSAL:
            scores = tl.where(index[None, :] <= row, scores, -1e30)

        higher = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        weights, rescale = tl.exp2(scores - higher), tl.exp2(highest - higher)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * rescale)
        highest = higher
    at = ((sample * rows + row) * tl.num_programs(1) + head) * SIZE + axis
    tl.store(out + at, mixed / weight_sum, (row < rows) & (axis < SIZE))
