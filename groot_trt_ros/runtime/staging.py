"""Copying frames into the buffers that are uploaded. One core is too slow for large ones."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue

import numpy as np

Copies = Sequence[tuple[np.ndarray, np.ndarray]]  # to and from, each [T, h, w, 3]

_THREADS = 4
_LARGE = 1 << 20  # bytes. For less, waking a thread takes as long as it saves.


def copy_frames(copies: Copies) -> None:
    bands = _THREADS if any(frames.nbytes > _LARGE for _, frames in copies) else 1
    helped = [Future[None]() for _ in range(1, bands)]
    for band, done in enumerate(helped, start=1):
        _helpers().put((copies, band, done))
    _copy_band(copies, 0, bands)
    for done in helped:
        done.result()


def _copy_band(copies: Copies, band: int, bands: int) -> None:
    for staged, frames in copies:
        height = staged.shape[1]
        rows = slice(height * band // bands, height * (band + 1) // bands)
        staged[:, rows] = frames[:, rows]


@cache
def _helpers() -> SimpleQueue[tuple[Copies, int, Future[None]]]:
    """Not a ThreadPoolExecutor, which refuses work once the program's main thread has ended."""
    jobs = SimpleQueue[tuple[Copies, int, Future[None]]]()

    def help_once(copies: Copies, band: int, done: Future[None]) -> None:
        try:
            _copy_band(copies, band, _THREADS)
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    def keep_helping() -> None:
        while True:
            help_once(*jobs.get())

    for _ in range(_THREADS - 1):
        threading.Thread(target=keep_helping, name="copy_frames", daemon=True).start()
    return jobs
