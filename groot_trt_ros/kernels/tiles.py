"""How a product is cut into tiles, by a rule from the GPU's processors and shared memory.

The rule comes from timing tiles inside whole stages, on an H100 and an H200, whole and confined.
"""

from typing import NamedTuple

from triton import cdiv

from groot_trt_ros.kernels.launch import Gpu

FEW_ROWS = 64  # Tensor cores take no fewer at once. Such a product is bound by reading its weight.


class Tiles(NamedTuple):
    rows: int
    extra_rows: int  # Sides are powers of two, so a tile of 160 rows is one of 128 and one of 32.
    columns: int
    depth_bytes: int  # of each row, in one step
    parts: int  # into which the depth is split
    stages: int  # steps whose loads are in flight
    warps: int


def choose_tiles(gpu: Gpu, rows: int, outputs: int, row_bytes: int, most_parts: int) -> Tiles:
    if cdiv(rows, sum(_height(rows))) * cdiv(outputs, 128) > gpu.processors:
        return _large_tiles(gpu, rows, outputs)
    return _spread_tiles(gpu, rows, outputs, max(1, min(most_parts, row_bytes // 128)))


def _large_tiles(gpu: Gpu, rows: int, outputs: int) -> Tiles:
    """The largest tiles of which two share a processor: one computes while the other waits."""
    (main, extra), memory = _height(rows), _half_of_the_memory(gpu)
    columns = 64 if extra == 64 else 128
    depth = 128 if 3 * 128 * (main + extra + columns) <= memory else 64
    room_for_a_third = rows <= FEW_ROWS and outputs > 4 * columns * gpu.processors
    stages = min(3 if room_for_a_third else 4, memory // ((main + extra + columns) * depth))
    warps = 8 if extra and columns == 128 else 4
    return Tiles(main, extra, columns, depth, 1, max(2, stages), warps)


def _spread_tiles(gpu: Gpu, rows: int, outputs: int, most_parts: int) -> Tiles:
    """About one tile for each processor, with as many loads in flight as its memory holds."""
    (main, extra), columns, depth = _height(rows), 64, 128

    def count() -> int:
        return cdiv(rows, main + extra) * cdiv(outputs, columns)

    if main > FEW_ROWS and 2 * count() <= gpu.processors:
        main, extra, depth = main // 2, extra and max(16, extra // 2), 256
    elif main > FEW_ROWS and not extra and 1 < count() / gpu.processors <= 1.5:
        # Three small tiles on each processor end sooner than two large ones on half of them.
        stages = min(4, gpu.shared_bytes // 3 // (2 * columns * depth))
        return Tiles(main // 2, 0, columns, depth, 1, max(2, stages), 4)
    parts = max(1, min(most_parts, gpu.processors // count()))
    while not extra and columns > 16 and 2 * parts * count() < gpu.processors:
        columns, depth = columns // 2, 256
    # The next kernel starts early, and needs some room on every processor to spread out.
    memory = gpu.shared_bytes * 7 // 8 if count() <= gpu.processors else _half_of_the_memory(gpu)
    if 4 * depth * (main + extra + columns) > memory:
        depth = 128
    stages = min(8, memory // ((main + extra + columns) * depth))
    return Tiles(main, extra, columns, depth, parts, max(2, stages), 4)


def _half_of_the_memory(gpu: Gpu) -> int:
    return gpu.shared_bytes // 2 - 1024  # The driver takes 1 KB for each tile.


def _height(rows: int) -> tuple[int, int]:
    """The rows and extra rows of the tile that covers these with the least waste."""

    def cost(sides: tuple[int, int]) -> int:
        # Each tile reads the weight anew, which costs about as much as 32 rows.
        return cdiv(rows, sum(sides)) * (sum(sides) + (48 if sides[1] else 32))

    if rows <= FEW_ROWS:
        return FEW_ROWS, 0
    return min([(128, 0), (128, 16), (128, 32), (128, 64), (64, 16), (64, 32)], key=cost)
