"""Observations to actions through loaded parts, with a runner for the present shape of call."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from groot_trt_ros.chunk_maker import Result
from groot_trt_ros.options import CallShape
from groot_trt_ros.precisions import PRECISIONS, Tolerance
from groot_trt_ros.processing.actions import decode_actions
from groot_trt_ros.processing.observation import frame_shapes, read_numbers, read_state, read_view
from groot_trt_ros.processing.rtc import StartingPoint, starting_point
from groot_trt_ros.processing.scaling import encode_state
from groot_trt_ros.runtime.devices import explaining_full_memory, release_memory
from groot_trt_ros.runtime.fast_path import slow_path_warning
from groot_trt_ros.runtime.parts import Parts
from groot_trt_ros.runtime.runner import Call, Runner, View

_log = logging.getLogger(__name__)


@dataclass
class Pipeline:
    parts: Parts
    instruction_tokens: int  # room that is kept for later instructions
    runtime: str = "pytorch"
    # Engines have fixed shapes. This raises for a call that they cannot take.
    check_shape: Callable[[CallShape], None] = lambda shape: None
    captures: bool = True
    tolerance: Tolerance = PRECISIONS["bf16"].tolerance  # of its engines
    warnings: list[str] = field(default_factory=list)  # for the node's diagnostics
    checkpoint: str = ""  # where the weights came from
    weights_digest: Callable[[], str] = lambda: ""
    _runner: Runner | None = None

    def __post_init__(self) -> None:
        if slow := slow_path_warning(self.parts.modules, self.parts.device, self.parts.precision):
            self.warn(slow)

    @property
    def shape(self) -> CallShape | None:
        """What the next call can be without a pause."""
        return self._runner.shape if self._runner else None

    def warn(self, text: str) -> None:
        _log.warning("%s", text)
        self.warnings.append(text)

    def is_ready_for(self, shape: CallShape) -> bool:
        return self._runner is not None and self._runner.shape.holds(shape)

    def prepare(self, shape: CallShape, spare_room: bool = True) -> None:
        """Do all the slow first-time work for calls of this shape.

        With `spare_room`, an instruction that outgrows its room doubles it.
        """
        if self.is_ready_for(shape):
            return
        # Refuse first, so that a bad call leaves the present runner in place.
        self.parts.layout(shape)
        self.check_shape(shape)
        while self.instruction_tokens < shape.instruction_tokens:
            doubled = 2 * self.instruction_tokens
            self.instruction_tokens = doubled if spare_room else shape.instruction_tokens
        shape = replace(shape, instruction_tokens=self.instruction_tokens)
        if self._runner:
            _log.info("Preparing for %s, in place of %s.", shape, self._runner.shape)
        with explaining_full_memory():
            if self._runner and self._runner.grow(shape):
                return
        self._runner = self.new_runner(shape)

    def new_runner(self, shape: CallShape) -> Runner:
        """Drop the present runner, whose memory is needed, and make one for the caller to keep."""
        self._runner = None
        with explaining_full_memory():
            runner = Runner(self.parts, shape)
            if self.captures:
                runner.capture(many_lengths=self.runtime == "pytorch")
        return runner

    def warm_up(self, shape: CallShape) -> None:
        """Prepare for this shape, and run one call of zeros."""
        self.prepare(shape, spare_room=False)
        frames = frame_shapes(self.parts.spec.embodiment, shape)
        video = {key: np.zeros(frames[key], np.uint8) for key in frames}
        state, start, gate = self.parts.spec.head.denoising_shapes(shape.batch).values()
        self(Call(video, ((),) * shape.batch, np.zeros(state), np.zeros(start), np.ones(gate)))

    def __call__(self, call: Call) -> np.ndarray:
        """Run encoded inputs, and return the normalised, padded chunk."""
        return self._runner_for(call)(call)

    def predict(
        self, observation: Mapping[str, Any], options: object = None, noise: object = None
    ) -> Result:
        """Run an observation, as `Policy.get_action` does."""
        spec = self.parts.spec
        video, instructions = read_view(spec.embodiment, observation)
        view = View(video, tuple(map(self.parts.prompt.tokenize, instructions)))
        read_rest = partial(self.read_rest, observation, options, noise, len(instructions))
        # A bad call must be refused before it replaces the runner.
        checked = None if self.is_ready_for(view.shape) else read_rest()
        with self._runner_for(view).started(video, view.instructions) as finish:
            state, start = checked or read_rest()  # A GPU works meanwhile.
            chunk = finish(encode_state(spec, state), start.values, start.gate)()
        return self.decode(chunk, state, start)

    def read_rest(
        self, observation: Mapping[str, Any], options: object, noise: object, batch: int
    ) -> tuple[dict[str, np.ndarray], StartingPoint]:
        """Check all but the frames and instructions. Returns the state, and where to start."""
        spec = self.parts.spec
        state = read_state(spec.embodiment, observation, batch)
        shape = spec.head.denoising_shapes(batch)["start"]
        drawn = torch.randn(shape).numpy() if noise is None else read_numbers("noise", noise, shape)
        return state, starting_point(spec, drawn, state, options)

    def decode(
        self, chunk: np.ndarray, state: Mapping[str, np.ndarray], start: StartingPoint
    ) -> Result:
        actions = decode_actions(self.parts.spec.embodiment, chunk, state)
        for key, rows in start.frozen.items():
            actions[key][:, : rows.shape[1]] = rows
        warnings = {"warnings": list(self.warnings)} if self.warnings else {}
        return actions, {"action_pred": chunk, **warnings}

    def _runner_for(self, view: View) -> Runner:
        self.prepare(view.shape)
        assert self._runner
        return self._runner

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None
        self.parts = replace(self.parts, modules={}, embeddings=torch.empty(0))
        release_memory()
