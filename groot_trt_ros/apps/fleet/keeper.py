"""Ends all the processes of a fleet's own Ray, however the command or the fleet ends.

Ray leaves some behind, among them HAProxy, which would keep the port. The process that runs Ray
cannot see to that, as Ray takes over its signals.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import psutil

from groot_trt_ros.signals import stop_signals

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LOOK_EVERY = 0.2  # seconds


def go_on_under_a_keeper() -> None:
    """Fork a keeper, and below it the fleet. Only the fleet returns, and the others exit."""
    command = os.getpid()
    if keeper := os.fork():
        _pass_stops_to(keeper)
    os.setsid()  # What kills the command's group must spare the keeper.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans stay its descendants.
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    if fleet := os.fork():
        try:
            _watch(command, fleet)
        finally:
            _kill_descendants()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)  # if the keeper is killed
    signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _pass_stops_to(keeper: int) -> NoReturn:
    def pass_on(number: int, frame: FrameType | None) -> None:
        with suppress(ProcessLookupError):
            os.kill(keeper, number)

    for number in stop_signals():
        signal.signal(number, pass_on)
    _exit_as(os.waitpid(keeper, 0)[1])


def _watch(command: int, fleet: int) -> NoReturn:
    # Not `sigtimedwait`: after this process was paused, Python's returns a signal that never came.
    while os.getppid() == command and signal.sigpending().isdisjoint(stop_signals()):
        time.sleep(_LOOK_EVERY)
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == fleet:
            _exit_as(status)
    raise KeyboardInterrupt


def _exit_as(status: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(status)
    sys.exit(code if code >= 0 else 128 - code)  # as a shell reports a signal


def _kill_descendants() -> None:
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.wait()
