"""When to start an inference, whether its result may still be used, and when to hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from groot_trt_ros.control.clock import Jump
from groot_trt_ros.control.motion import Motion
from groot_trt_ros.control.schedule import Prefix, Schedule
from groot_trt_ros.control.synchroniser import Snapshot, Synchroniser
from groot_trt_ros.errors import PolicyError, listing

Status = Literal["inactive", "waiting", "running", "held"]

# An inference that is due waits this long for new frames, then takes the newest unused ones.
_PATIENCE = 0.1
_CONFIRMATION = 0.04  # seconds, until a reading that is far from the commands is believed


class Columns(Protocol):
    """What is commanded, in ROS units."""

    def of_chunk(self, chunk: np.ndarray) -> np.ndarray: ...

    def of_state(self, state: Snapshot) -> np.ndarray:
        """NaN for what is not measured."""


@dataclass
class Request:
    snapshot: Snapshot
    observed: float  # what the prefix and the chunk both count their rows from
    prefix: Prefix | None
    started: float
    wanted: bool = True
    warms_up: bool = False


@dataclass
class ControlLoop:
    """Not thread-safe. A request from `poll` must end in `finish`, `fail` or `discard`."""

    inputs: Synchroniser
    schedule: Schedule
    motion: Motion
    columns: Columns
    report: Callable[[Status, str], None]  # called when the status changes
    period: float  # between the starts of two inferences
    rtc: bool = True
    auto_resume: bool = False
    longest_inference: float = math.inf

    status: Status = "inactive"
    cause: str = ""  # of waiting or of the hold
    objection: str | None = None  # a fault that the inputs do not show; it counts as theirs do
    _request: Request | None = None
    _due: float = 0.0
    _used_until: float = 0.0
    _stray: str | None = None  # seen, but not yet confirmed
    _stray_since: float = 0.0

    def activate(self, now: float) -> None:
        self._start_over(now)
        self._set("waiting", "")
        self.check(now)

    def deactivate(self, now: float) -> None:
        self._stop(now)
        self._set("inactive", "")

    def resume(self, now: float) -> str | None:
        """End a hold, or return the reason why not."""
        if self.status == "inactive":
            return "the node is not active"
        if faults := self._faults(now):
            return listing(faults)
        if self.status == "held":
            self.activate(now)
        return None

    def change_task(self, now: float) -> None:
        self.schedule.drop_chunk()
        self.motion.abandon()
        self._start_over(now)

    def survive(self, jump: Jump, now: float) -> None:
        """Every time that is stored has lost its meaning."""
        self._stop(jump.before)
        if self.status == "running":
            self._set("held", jump.cause)
        self.inputs.clear()
        self._start_over(now)
        if self._request:
            self._request.started += now - jump.before

    def check(self, now: float) -> bool:
        """Whether it is active and finds no fault. One that it finds stops the robot."""
        if self.status == "inactive":
            return False
        faults = self._faults(now)
        awaited = self._request and self._request.wanted
        if self.status == "waiting":
            self.cause = listing(faults) if faults else ""
        if faults and (self.status == "running" or (awaited and self._hang(now))):
            self._hold(listing(faults), now)
        elif faults:
            self._stop(now)
        return not faults

    def watch(self, now: float) -> None:
        """The checks and chores that no message sets off. Call it every few milliseconds."""
        self.inputs.watch(now)
        if self.check(now) and not self.motion.is_held:
            self._check_tracking(now)
            self.motion.extend(now)

    def poll(self, now: float) -> Request | None:
        """Check the inputs. Returns a request if an inference should start."""
        if not self.check(now) or self._request:
            return None
        if self.status == "held" and not self.auto_resume:
            return None
        if now >= self._due + _PATIENCE:
            ready = self.inputs.frames_since(self._used_until)
        else:
            ready = self.inputs.frames_since(self._due) and not self.inputs.frames_are_arriving()
        if not ready or not (snapshot := self.inputs.snapshot()):
            return None
        observed = min(snapshot.time, now)  # A stamp may be a little ahead of this clock.
        prefix = self.schedule.prefix(observed, now) if self.rtc else None
        self._request = Request(snapshot, observed, prefix, started=now)
        self._due, self._used_until = now + self.period, now
        return self._request

    def finish(self, chunk: np.ndarray, now: float) -> bool:
        """Command the chunk. False if something has happened since its observation."""
        request = self._request
        assert request
        self.check(now)
        if request.wanted:
            self.schedule.note_latency(now - request.started)
            try:
                self._command(request, chunk, now)
                self._set("running", "")
            except PolicyError as error:
                self._hold(str(error), now)
                request.wanted = True  # To be shown: it tells what is wrong.
        self._request = None
        return request.wanted

    def fail(self, request: Request, cause: str, now: float) -> None:
        if request is self._request:
            self._request = None
        if request.wanted and self.status != "inactive":
            self._hold(cause, now)

    def may_warm_up(self) -> bool:
        """Whether the inference may take as long as it needs, and then be discarded."""
        assert self._request
        self._request.warms_up = self.motion.is_held
        return self._request.warms_up

    def discard(self, now: float) -> None:
        self._request = None
        self._start_over(now)

    def _command(self, request: Request, chunk: np.ndarray, now: float) -> None:
        rows = self.columns.of_chunk(chunk)
        times = self.schedule.place(chunk, request.observed, now)
        if self.motion.is_held:
            self.motion.start(times, rows, self.columns.of_state(self.inputs.newest_state()), now)
        else:
            self.motion.go_on(times, rows, now, request.prefix.frozen if request.prefix else 0)

    def _check_tracking(self, now: float) -> None:
        """One wrong reading must not become a command, so a later one says where to hold."""
        state = self.inputs.newest_state()
        measured = self.columns.of_state(state)
        cause = self.motion.strayed(measured, state.time, now)
        if not self._stray:
            self._stray, self._stray_since = cause, max(now, state.time)
        elif not cause or state.time > self._stray_since + _CONFIRMATION:
            self.motion.hold(now, measured)
            self._hold(cause or f"{self._stray} It was back at once: check its readings too.", now)

    def _faults(self, now: float) -> list[str]:
        if now == 0:
            return ["the clock has not started (use_sim_time needs /clock)"]
        faults = [self.objection, self._hang(now), *self.inputs.faults(now)]
        return [fault for fault in faults if fault]

    def _hang(self, now: float) -> str | None:
        request = self._request
        if not request or request.warms_up or now - request.started <= self.longest_inference:
            return None
        return f"inference hangs: it has taken longer than stale_after ({self.longest_inference} s)"

    def _start_over(self, now: float) -> None:
        """Drop the inference that is under way, and start one on the next frames."""
        self._due = self._used_until = now
        if self._request:
            self._request.wanted = False

    def _stop(self, now: float) -> None:
        self.motion.hold(now)
        self.schedule.stop()
        self._stray = None
        if self._request:
            self._request.wanted = False

    def _hold(self, cause: str, now: float) -> None:
        self._stop(now)
        self._set("held", cause)

    def _set(self, status: Status, cause: str) -> None:
        changed = status != self.status
        self.status, self.cause = status, cause
        if changed:
            self.report(status, cause)
