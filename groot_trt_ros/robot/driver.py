"""Runs a configured robot: inputs to inference to commands, without ROS or a thread of its own."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from groot_trt_ros.control.clock import ClockWatch
from groot_trt_ros.control.continuation import rtc_options
from groot_trt_ros.control.gate import Controllers
from groot_trt_ros.control.loop import Request, State
from groot_trt_ros.control.tasks import Task, Tasks
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import DESCRIPTION_TOPIC
from groot_trt_ros.robot.assembly import make_loop, newest_readings, use_limits, use_speed
from groot_trt_ros.robot.forecast import Forecaster
from groot_trt_ros.robot.inference import Inference
from groot_trt_ros.robot.inputs import Deferred, Inputs, OnFault
from groot_trt_ros.robot.limits import Limits
from groot_trt_ros.robot.plausibility import PictureWatch, oversized_statistics, unfamiliar_state
from groot_trt_ros.robot.preview import GuardedPlan, Preview
from groot_trt_ros.robot.recording.recorder import Recorder
from groot_trt_ros.robot.supervision import Supervision

_log = logging.getLogger(__name__)

_LONGEST_BRAKING = 5.0  # seconds that the node waits for a stream, when it ends
_PLAN_LINGERS = 1.0  # seconds that a viewer gets a plan which has run out
_Result = TypeVar("_Result")


class Sensors(Protocol):
    """Stores the messages that have arrived, through the routes of `Inputs`."""

    def collect_frames(self, now: float, on_fault: OnFault) -> None: ...

    def collect_state(self, now: float, on_fault: OnFault) -> None: ...


class Publishers(Controllers, Protocol):
    def show_chunk(self, chunk: np.ndarray, observed: float) -> None: ...

    def check(self) -> "Links":
        """Look at who else is on the outputs' topics."""


class Links(NamedTuple):
    faults: Sequence[str] = ()
    warnings: Sequence[str] = ()
    lost_control: bool = False  # Since the last check, a controller may have missed a command.


class Seen(NamedTuple):
    """The last frames that the policy was given."""

    time: float
    frames: Mapping[str, np.ndarray]


class Health(NamedTuple):
    """What a driver was doing at one moment."""

    state: State
    warnings: tuple[str, ...] = ()
    values: tuple[tuple[str, str], ...] = ()
    inputs: tuple[tuple[str, float | None, int], ...] = ()  # name, age, and messages so far


class Driver:
    """One thread calls `poll` and `infer`, and another may call the rest. A lock guards the loop.

    `clock` gives the node's time and a steady one, in seconds.
    """

    def __init__(
        self,
        inference: Inference,
        inputs: Inputs,
        supervision: Supervision,
        sensors: Sensors,
        outputs: Publishers,
        clock: Callable[[], tuple[float, float]],
        report: Callable[[Health], None],  # is called when the status changes
        report_task: Callable[[Task], None],  # when one starts, and when it ends
        recorder: Recorder | None = None,
    ) -> None:
        self._report, self._report_task, self._recorder = report, report_task, recorder
        self.inference, self.wiring = inference, inference.wiring
        self._inputs, self._sensors, self._outputs, self._clock = inputs, sensors, outputs, clock
        self.seen: Seen | None = None
        self._supervision = supervision
        self._unsupervised: list[str] = []  # its faults
        self._latency: float | None = None  # of the last inference
        self._chunk: np.ndarray | None = None
        self._unit_warnings: Mapping[str, str | None] = {}
        self._clock_watch = ClockWatch(self.wiring.settings.stale_after)
        self._pictures, self._links = PictureWatch(self.wiring), Links()
        self._forecaster: Forecaster | None = None
        self._bad_instruction: str | None = None
        self._bad_limits: str | None = None
        self.limits: Limits | None = None
        self._preview: Preview | None = None
        self._lock = threading.Lock()
        self._keys = self.wiring.action_keys(continuous=())
        self._loop = make_loop(self.wiring, inputs.synchroniser, outputs, self._on_status)
        instruction, task = self.wiring.settings.instruction, self.wiring.settings.task
        self._tasks = Tasks(
            self._loop,
            self._on_task,
            instruction,
            self.wiring.home,
            task.wait,
            task.timeout,
            task.stall_time,
        )

    @property
    def period(self) -> float:
        """The seconds between the starts of two inferences."""
        return self._loop.period

    def activate(self, limits: Limits) -> None:
        with self._now() as now:
            self._use(limits)
            self._tasks.activate(now)

    def tighten(self, limits: Limits) -> None:
        """Hold for limits that have become stricter, and go on within them afterwards."""
        with self._now() as now:
            assert self._loop.motion.envelope and self.limits
            if self.wiring.settings.checks_collisions and limits.urdf != self.limits.urdf:
                self._bad_limits = (  # Reading meshes now would stall the brake.
                    f"{DESCRIPTION_TOPIC} has changed, so its collision shapes must be read "
                    "again. Deactivate and activate the node"
                )
                self._loop.hold(self._bad_limits, now)
                return
            pairs = zip(limits.columns, self._loop.motion.envelope.columns, strict=True)
            if not (changed := [new.name for new, old in pairs if new != old]):
                return
            cause = f"{DESCRIPTION_TOPIC} has stricter limits for {listing(changed, 4)}"
            self._loop.hold(cause, now)
            try:
                limits.check()
                self._use(limits)
            except PolicyError as error:
                self._bad_limits = f"{cause}. {error} Then activate the node again"

    def deactivate(self) -> None:
        with self._now() as now:
            self._loop.deactivate(now)

    def resume(self) -> str | None:
        """End a hold, or return the reason why not."""
        with self._now() as now:
            return self._loop.resume(now)

    def instruct(self, instruction: str) -> None:
        self.inference.check_instruction(instruction)
        with self._now() as now:
            self._tasks.instruct(instruction, now)
            self._bad_instruction = None

    def direct(self, order: Callable[[Tasks, float], _Result]) -> _Result:
        """Start or end a task, or go home. `order` is given the time."""
        with self._now() as now:
            return order(self._tasks, now)

    def enable_outputs(self, is_enabled: bool) -> None:
        if is_enabled and not self.wiring.settings.outputs:
            raise PolicyError("there are none in the parameter file")
        with self._now() as now:
            self._loop.enable_commands(is_enabled, now)
            if self._preview:
                self._preview.refusal = None

    def change_speed(self, scale: float) -> None:
        with self._lock:
            use_speed(self._loop, self.wiring, scale)

    def refuse_to_go_on(self, cause: str) -> None:
        """Hold until the next good instruction."""
        with self._lock:
            self._bad_instruction = cause
        self.watch(read_frames=False)

    def watch(self, read_frames: bool = True) -> None:
        """Read the inputs, hold if anything is wrong, and send more of the plan if it is due."""
        with self._now() as now:
            self._collect(now, read_frames)
            self._inputs.explain()
            self._loop.watch(now)
            self._tasks.watch(now)

    def stream(self) -> None:
        """Send one step on the streamed outputs."""
        with self._now() as now:
            self._loop.stream(now)

    def finish_streams(self, wait: Callable[[float], object]) -> None:
        """Stream the rest of a hold, when no timer does it any more."""
        gate = self._loop.motion.gate
        for _ in range(round(_LONGEST_BRAKING / self.wiring.stream_period)):
            if gate.is_streaming:
                wait(self.wiring.stream_period)
                self.stream()
        with self._lock:
            if gate.is_streaming:  # A base must get its zero.
                gate.end_streams()

    def poll(self) -> Request | None:
        """Read the inputs. A request that it returns must be given to `infer`."""
        with self._now() as now:
            self._collect(now, read_frames=True)
            return self._loop.poll(now)

    def infer(self, request: Request) -> None:
        """Run the policy, without the lock, and command its chunk."""
        try:
            started = self._clock()[1]
            # If the instruction has changed since `poll`, the loop drops the chunk.
            observation = self._inputs.observation(request.snapshot, self._tasks.instruction)
            state, prefix = observation["state"], request.prefix
            options = Deferred(partial(rtc_options, self._keys, prefix, state)) if prefix else None
            actions = self.inference(observation, options, self._may_warm_up)
            with self._now() as now:
                if actions is None:
                    self._loop.discard(now)
                    return
                latency = self._clock()[1] - started
                chunk = np.concatenate([rows[0] for rows in actions.values()], axis=1, dtype=float)
                if self._loop.finish(chunk, now):
                    self._outputs.show_chunk(chunk, request.snapshot.time)
                    unfamiliar = unfamiliar_state(self.wiring, state)
                    self._latency = latency
                    self._chunk = chunk if self._loop.state.status == "running" else None
                    self._unit_warnings = {**self._unit_warnings, "state": unfamiliar}
            self.seen = Seen(request.snapshot.time, observation["video"])
            self._pictures.look(observation, now)
        except Exception as error:  # Whatever went wrong, the robot must be held.
            if not isinstance(error, PolicyError):
                _log.exception("Inference failed unexpectedly.")
            with self._now() as now:
                self._loop.fail(f"inference failed: {error}", now)
        finally:
            self.inference.draw_noise()

    def plan(self) -> GuardedPlan | None:
        """What was last sent. While nothing is, what would be sent for the last chunk."""
        with self._lock:
            loop, chunk, preview = self._loop, self._chunk, self._preview
            if loop.is_commanding and self.wiring.settings.outputs:
                gate = loop.motion.gate
                is_over = self._clock()[0] > gate.sent_until + _PLAN_LINGERS
                return None if is_over or loop.state.status == "inactive" else GuardedPlan.of(gate)
            if chunk is None or not preview or loop.state.status != "running":
                return None
            state = loop.inputs.newest_state()
        return preview(chunk, state, loop.motion.speed_scale)  # Unlocked, as it may read meshes.

    def readings(self) -> dict[str, float]:
        with self._lock:
            return newest_readings(self._loop.inputs, self.wiring)

    def health(self) -> Health:
        with self._lock:
            return self._health()

    @contextmanager
    def _now(self) -> Iterator[float]:
        """Take the lock, tell the loop about the clock and the outputs, and yield the time."""
        with self._lock:
            now, steady = self._clock()
            if self._recorder:
                self._recorder.advance(self._tasks, now)
            loop, jump = self._loop, self._clock_watch.check(now, steady)
            loop.stall = self._clock_watch.stall
            loop.motion.gate.stream_period = max(self.wiring.stream_period, self._clock_watch.tick)
            if jump:
                _log.warning("Dropping all stored input, as %s.", jump.cause)
                self._tasks.shift(now - jump.before)
                self._supervision.shift(now - jump.before)
                loop.handle_clock_jump(jump, now)
            self._links = self._outputs.check()
            if self._links.lost_control and loop.is_commanding:
                loop.start_afresh(now)
            elif self._links.lost_control:
                loop.motion.forget_commands()
            self._object()
            yield now
            self._tasks.update(now)

    def _on_status(self, state: State) -> None:
        if self._recorder:
            self._recorder.note_status(state)
        self._report(self._health())

    def _on_task(self, task: Task) -> None:
        if self._recorder:  # First, as it names the bag.
            self._recorder.note_task(task)
        self._report_task(task)

    def _object(self) -> None:
        """Tell the loop of the faults that its inputs do not show."""
        faults = [self._bad_instruction, self._bad_limits, self.inference.fault]
        faults += self._unsupervised
        faults += self._links.faults if self._loop.is_commanding else ()
        self._loop.objection = "; ".join(filter(None, faults)) or None

    def _use(self, limits: Limits) -> None:
        self._unit_warnings = {"statistics": oversized_statistics(self.wiring, limits.joints)}
        self._keys = self.wiring.action_keys([c.name for c in limits.columns if c.wraps])
        self._bad_limits, self._forecaster = None, Forecaster(self.wiring, limits)
        self.limits, self._chunk = limits, None
        self._preview = Preview(self.wiring, self._loop.inputs, limits)
        use_limits(self._loop, self.wiring, limits)
        if self._recorder:
            self._recorder.note_description(limits.urdf)

    def _collect(self, now: float, read_frames: bool) -> None:
        if read_frames:
            self._sensors.collect_frames(now, self._loop.check)
        self._sensors.collect_state(now, self._loop.check)
        if self._supervision.routes:
            self._unsupervised = self._supervision.apply(self._tasks, now)
            self._object()
            self._tasks.update(now)

    def _may_warm_up(self) -> bool:
        with self._lock:
            return self._loop.may_warm_up()

    def _health(self) -> Health:
        values, now = dict(self.inference.facts), self._clock()[0]
        if self._latency is not None:
            values["latency (ms)"] = f"{1000 * self._latency:.1f}"
        values |= self.inference.timing
        values["speed_scale"] = f"{self._loop.motion.speed_scale:g}"
        if self._recorder:
            values["dropped from recordings"] = str(self._recorder.dropped)
        if self._tasks.came_home is not None:
            values["last way home"] = "arrived" if self._tasks.came_home else "not arrived"
        if not self._loop.is_commanding:
            values["outputs"] = "not enabled"
        elif self._forecaster and self._chunk is not None and self._loop.state.status == "running":
            forecast = self._forecaster(self._chunk)
            if forecast.limited:
                values["limited in the last chunk"] = listing(forecast.limited, 60)
            if forecast.limit:
                values["slowed in the last chunk"] = (
                    f"{forecast.slowdown:.2f} times, by {forecast.limit}"
                )
        inputs = (
            (name, history.newest and now - history.newest.stamp, history.count)
            for name, history in self._loop.inputs.inputs.items()
        )
        warnings = tuple(filter(None, self._warnings()))
        return Health(self._loop.state, warnings, tuple(values.items()), tuple(inputs))

    def _warnings(self) -> Iterator[str | None]:
        status, cause = self._loop.state
        if status != "held" and cause:
            yield f"{status}: {cause}"
        elif status == "held" and (fault := self.inference.fault) and fault not in cause:
            yield f"The hold cannot end yet. {fault}."
        yield from (*self.inference.warnings, *self._unit_warnings.values())
        yield self._inputs.rivals(self._clock()[0])
        yield from self._recorder.warnings() if self._recorder else ()
        if self._clock_watch.paused:
            yield "The clock is paused. The motion goes on when it does."
        if status != "running":
            return
        yield from (*self._links.warnings, self._pictures.warning)
        yield self._preview.refusal if self._preview else None
        if not self._tasks.instruction.strip():
            yield "The instruction is empty. Set it to a task from the training data."
        yield self._loop.schedule.warning(self.wiring.chunk_seconds / self._loop.motion.speed_scale)
