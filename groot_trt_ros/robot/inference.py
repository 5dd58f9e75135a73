"""The policy as the node calls it: with fixed shapes, and noise that is drawn ahead."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from groot_trt_ros.chunk_maker import ChunkMaker
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import CallShape, Size
from groot_trt_ros.processing.observation import frame_sizes
from groot_trt_ros.robot.parameters import Settings
from groot_trt_ros.robot.server_link import ServerLink
from groot_trt_ros.robot.wiring import Wiring

_log = logging.getLogger(__name__)

_PARTS_OF_LATENCY = ("network", "inference")


class Inference:
    """Matches a policy with the parameters, and warms it up if the cameras' sizes are known."""

    def __init__(
        self,
        settings: Settings,
        policy: ChunkMaker,
        resolve: Callable[[str], str] = str,
        link: ServerLink | None = None,  # if the policy is its
    ) -> None:
        self._policy, self._link, info = policy, link, policy.describe()
        if not info.takes_noise:
            settings = settings.model_copy(update={"rtc": False})
            if settings.noise_seed >= 0:
                raise PolicyError("NVIDIA's server draws its own noise. Remove noise_seed.")
        self.wiring = Wiring(settings, info.embodiment, resolve)
        self.warnings, self.model_view = info.warnings, policy.model_view
        self.facts = {
            **({"server": link.policy.server.address} if link else {"mode": settings.mode}),
            "runtime": info.runtime,
            "device": info.device,
            "embodiment": info.embodiment.tag,
        }

        self._has_engines, self._most_tokens = info.has_engines, info.instruction_tokens
        if not self._has_engines:
            wanted = settings.max_instruction_tokens or policy.count_tokens(settings.instruction)
            self._most_tokens = max(self._most_tokens, wanted)
        self._check_length(settings.instruction)
        self._sizes = dict(info.shape.cameras if info.shape else {}) | self.wiring.camera_sizes
        self._is_prepared = False
        if len(self._sizes) == len(info.embodiment.cameras):
            self._prepare({key: self._sizes[key] for key in info.embodiment.cameras})

        self._seed: int | np.random.Generator | None = None
        if settings.noise_seed >= 0:
            self._seed = settings.noise_seed
        self._noise: np.ndarray | None = None  # A server can draw its own.
        if not link or self._seed is not None:
            self._noise = np.empty((1, *info.noise_shape), np.float32)
        self.draw_noise()
        self.timing: dict[str, str] = {}  # of the last call to a server
        if link:
            link.watch()

    @property
    def fault(self) -> str | None:
        return self._link.fault if self._link else None

    def draw_noise(self) -> None:
        """Draw the next chunk's noise now, so that it adds nothing to that chunk's latency."""
        if self._noise is not None:
            np.random.default_rng(self._seed).standard_normal(dtype=np.float32, out=self._noise)

    def draw_from(self, generator: np.random.Generator) -> None:
        """Make the noise repeatable, yet new for each chunk. `noise_seed` still comes first."""
        if not isinstance(self._seed, int):
            self._seed = generator
            self.draw_noise()

    def check_instruction(self, instruction: str) -> None:
        """Refuse an instruction that would stall the robot while the policy prepares for it."""
        if not self._link:  # To wait for a server would stall it too. The next call tells.
            self._check_length(instruction)

    def _check_length(self, instruction: str) -> None:
        if (tokens := self._policy.count_tokens(instruction)) > self._most_tokens:
            rebuild = ", in build_engines too" if self._has_engines else ""
            raise PolicyError(
                f"The instruction has {tokens} tokens, but the policy is prepared for "
                f"{self._most_tokens}. Shorten it, or raise max_instruction_tokens{rebuild}."
            )

    def __call__(
        self,
        observation: Mapping[str, Any],
        options: Mapping[str, Any] | None,
        may_warm_up: Callable[[], bool],
    ) -> dict[str, np.ndarray] | None:
        """Return the actions, or None if the frames called for a warm-up and grew old in it."""
        sizes = frame_sizes(observation["video"])
        if self._is_prepared and sizes == self._sizes:
            return self._act(observation, options)

        changed = {key: sizes[key] for key, size in self._sizes.items() if size != sizes[key]}
        for key, size in changed.items():
            if self._seen_at(size) != self._seen_at(expected := self._sizes[key]):
                rebuild = ", or build engines for that size" if self._has_engines else ""
                raise PolicyError(
                    f"The camera {key} sends {size}, which has another shape than the {expected} "
                    f"that was prepared for. Correct its driver or cameras.{key}.size{rebuild}."
                )
        if not may_warm_up():
            cameras = listing(f"{key} to {size}" for key, size in changed.items())
            raise PolicyError(f"A camera has changed its image size: {cameras}.")
        _log.info("Warming up for the cameras' sizes. cameras.<key>.size moves this to configure.")
        self._prepare(sizes)
        return None

    def close(self) -> None:
        (self._link or self._policy).close()

    def _act(
        self, observation: Mapping[str, Any], options: Mapping[str, Any] | None
    ) -> dict[str, np.ndarray]:
        try:
            actions, info = self._policy.get_action(observation, options, self._noise)
        except PolicyError as error:
            if self._link:
                self._link.note_failure(error)
            raise
        if "network_ms" in info:
            self.timing = {f"{n} (ms)": f"{info[f'{n}_ms']:.1f}" for n in _PARTS_OF_LATENCY}
        return actions

    def _prepare(self, sizes: dict[str, Size]) -> None:
        # Engines bring their own room for instructions.
        self._policy.prepare(CallShape(1, sizes, 0 if self._has_engines else self._most_tokens))
        self._sizes, self._is_prepared = sizes, True

    def _seen_at(self, size: Size) -> tuple[int, ...]:
        return self.model_view(np.zeros((size.height, size.width, 3), np.uint8)).shape
