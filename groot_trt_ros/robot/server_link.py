"""The node's side of a policy server: connecting as the parameters say, and watching the link."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from groot_trt_ros.checkpoint.embodiment import POSE_WIDTHS, resolve_tag
from groot_trt_ros.errors import PolicyError, listing, require_sockets
from groot_trt_ros.remote.tokens import TokenError, read_token
from groot_trt_ros.robot.bodies import AMBIGUOUS
from groot_trt_ros.robot.parameters import POLICY_NAMES, Settings

if TYPE_CHECKING:
    from groot_trt_ros.remote.nvidia import NvidiaPolicy
    from groot_trt_ros.remote.own import OwnPolicy

_log = logging.getLogger(__name__)

_CONNECTING, _RETRY_EVERY = 5.0, 0.5  # seconds
# A request starts at most the first after a reply, and ends the second before stale_after. So a
# lost server holds the robot within stale_after + 0.1 s, whatever the rate of inference.
_LONGEST_SILENCE, _TO_SPARE = 0.1, 0.05


class ServerLink:
    """A remote policy, with a thread that asks after the server whenever nothing else does."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.policy = settings, _connect(settings)
        self.deadline = max(settings.stale_after - _TO_SPARE, settings.stale_after / 2)
        self.fault: str | None = None
        self._is_closed = threading.Event()

    def watch(self) -> None:
        """From now on, requests have the robot's deadline."""
        if self._settings.outputs:  # As on board, a dry run may be slow.
            self.policy.server.timeout = self.deadline
        threading.Thread(target=self._watch, name="server", daemon=True).start()

    def note_failure(self, error: PolicyError) -> None:
        """A request that got no answer is a fault, even if its chunk was no longer wanted."""
        if isinstance(error.__cause__, TimeoutError):
            self.fault = str(error).rstrip(".")

    def close(self) -> None:
        self._is_closed.set()
        self.policy.close()

    def _watch(self) -> None:
        while not self._is_closed.wait(self._pause()):
            if self.fault or self.policy.server.silence() >= _LONGEST_SILENCE:
                self._ask_after(is_recovering=bool(self.fault))

    def _ask_after(self, is_recovering: bool) -> None:
        server = self.policy.server
        try:
            self.policy.check(is_recovering)
        except PolicyError as error:
            self.fault = str(error).rstrip(".")
            if isinstance(error, TokenError):
                with suppress(PolicyError):  # The file may be gone, or half written.
                    server.token = read_token(self._settings.server_token_file)
            return
        if is_recovering:
            _log.info("The server %s answers again.", server.address)
            self.fault = None

    def _pause(self) -> float:
        return _RETRY_EVERY if self.fault else _LONGEST_SILENCE - self.policy.server.silence()


def _connect(settings: Settings) -> "OwnPolicy | NvidiaPolicy":
    require_sockets()
    from groot_trt_ros.remote.connecting import connect
    from groot_trt_ros.remote.nvidia import NvidiaPolicy

    local = POLICY_NAMES - {"embodiment_tag", "max_instruction_tokens"}
    if unused := sorted(settings.model_dump(include=local, exclude_defaults=True)):
        _log.warning("The server chooses the policy, so %s has no effect.", listing(unused))
    token, quality = read_token(settings.server_token_file), settings.server_jpeg_quality or None
    policy = connect(settings.server, token, _CONNECTING, settings.server_certificate, quality)
    try:
        if isinstance(policy, NvidiaPolicy):
            keys = policy.get_modality_config()["state"].modality_keys
            widths = {key: _state_width(settings, key, keys) for key in keys}
            policy.learn(settings.embodiment_tag, widths)
        elif settings.embodiment_tag:
            resolve_tag(settings.embodiment_tag, [policy.describe().embodiment.tag])
    except BaseException:
        policy.close()
        raise
    return policy


def _state_width(settings: Settings, key: str, keys: Sequence[str], is_part: bool = False) -> int:
    """Count a key's values in the parameters, for a server that does not tell them."""
    if not (given := settings.state.get(key)):
        raise PolicyError(
            f"The server's state keys are {listing(keys, 60)}. Set state.{key}.joints."
        )
    if given.parts and not is_part:
        return sum(_state_width(settings, part, keys, is_part=True) for part in given.parts)
    if given.is_whole_pose and "auto" not in (given.format, given.convention):
        return POSE_WIDTHS[given.format]
    if given.is_whole_pose:
        fix = f"Set state.{key}.format and state.{key}.convention"
    elif set(given.values) & set(AMBIGUOUS):
        fix = "The form of a quaternion or an angle is chosen by the training's range"
    elif not (given.values or given.joints):
        fix = f"Set state.{key}.joints"
    else:
        return len(given.values or given.joints)
    raise PolicyError(
        f"NVIDIA's server does not describe the state {key}. {fix}. "
        "This package's policy_server does describe it."
    )
