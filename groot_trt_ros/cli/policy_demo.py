"""The real node drives a simulated arm: to the ball that it is told to, or with the named cube."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import tyro

from groot_trt_ros.apps.build.flags import BuildFlags
from groot_trt_ros.apps.policy_flags import PolicyFlags, chosen_sizes
from groot_trt_ros.cli.build_engines import build
from groot_trt_ros.cli.reporting import check_episodes, check_latency, refuse_server, reporting
from groot_trt_ros.cli.running import as_command, require_ros
from groot_trt_ros.demo.episode import Episode
from groot_trt_ros.demo.sim.libraries import require_mujoco
from groot_trt_ros.engines.advice import image_size_flag
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import SO101_PARAMETERS, engine_stages, user_path
from groot_trt_ros.robot.parameter_file import read_parameters
from groot_trt_ros.robot.parameters import POLICY_NAMES
from groot_trt_ros.signals import interrupt_on_stop

_LATENCY = 0.05


@dataclass
class DemoFlags(PolicyFlags):
    scene: Literal["balls", "so101"] = "balls"
    """A flat arm that reaches for balls, or an SO-101 in MuJoCo that puts cubes in a bowl."""
    latency: float | None = None
    """For so101: the simulated seconds that each inference takes. By default 0.05."""
    no_viewer: bool = False
    """For so101: open no window, even where there is a display."""
    server: str | None = None
    """Use the policy_server at this address, which must serve the demo's checkpoint."""
    episodes: int = 5
    """How many scenes to try."""
    seed: int = 0
    """That of the first scene; the others count up. None was seen in training."""
    interactive: bool = False
    """Keep one scene, and send each line that you type as a new instruction."""
    handicap: Literal["blank_camera", "wrong_colour"] | None = None
    """See that the policy needs its eyes and the words."""
    animation: Path = Path("demo.gif")
    """Where to save the first five episodes, as .gif or .mp4."""
    bag: Path | None = None
    """Record the arm's topics in this new folder, for replay_policy."""

    def file_parameters(self) -> dict[str, object]:
        demos = read_parameters(SO101_PARAMETERS) if self.scene == "so101" else {}
        return demos | super().file_parameters()


def _prepare_policy(flags: DemoFlags, scratch: str) -> dict[str, Any]:
    if flags.server:
        flags.refuse(tuple(POLICY_NAMES & vars(flags).keys()), "The server chooses the policy")
        return {"server": flags.server, "model_path": ""}
    settings = flags.settings(demo_notice=False)
    policy = settings.model_dump(include=POLICY_NAMES)
    if engine_stages(policy["mode"]) and not policy["engine_dir"]:
        policy["engine_dir"] = scratch
        chosen = {name: policy[name] for name in POLICY_NAMES & vars(BuildFlags()).keys()}
        if flags.scene == "so101" and (sizes := chosen_sizes(None, settings, [*settings.cameras])):
            chosen["image_size"] = image_size_flag(sizes)
        build(BuildFlags(**chosen), demo_notice=False)
    return policy


def _reach_balls(flags: DemoFlags, policy: dict[str, Any]) -> Generator[Episode, None, None]:
    from groot_trt_ros.demo.closed_loop import running_demo

    with running_demo(policy, bag=flags.bag and user_path(flags.bag)) as demo:
        demo.arm.camera_is_blank = flags.handicap == "blank_camera"
        if flags.interactive:
            print("Type an instruction, such as `move to the blue ball`, at any time. Ctrl-D ends.")
            yield from demo.typed_episodes(flags.seed)
            return
        for seed in range(flags.seed, flags.seed + flags.episodes):
            yield demo.episode(seed, flags.handicap == "wrong_colour")


def _pick_cubes(flags: DemoFlags, policy: dict[str, Any]) -> Generator[Episode, None, None]:
    from groot_trt_ros.demo.sim.cube_demo import cube_episodes

    recording = {"record.path": str(user_path(flags.bag).absolute())} if flags.bag else {}
    seeds = range(flags.seed, flags.seed + flags.episodes)
    latency = _LATENCY if flags.latency is None else flags.latency
    parameters = flags.file_parameters() | policy | recording
    return cube_episodes(parameters, seeds, latency, flags.handicap, not flags.no_viewer)


def _check(flags: DemoFlags) -> None:
    check_episodes(flags.episodes, flags.seed)
    if flags.interactive and flags.handicap == "wrong_colour":
        raise PolicyError("With --interactive, you name the colours. Leave --handicap out.")
    if flags.bag and user_path(flags.bag).exists():
        raise PolicyError(f"{flags.bag} exists already. Give --bag a new folder.")
    if flags.scene == "balls":
        flags.refuse(("latency",), "The scene balls runs in real time")
        return
    flags.refuse(("server", "interactive"), "The scene so101 runs on a simulated clock")
    check_latency(flags.latency or 0)
    refuse_server(flags.file_parameters().get("server"))
    require_mujoco()


def main() -> None:
    flags = tyro.cli(DemoFlags, description=__doc__)
    with as_command(), TemporaryDirectory() as scratch:
        _check(flags)
        require_ros()
        interrupt_on_stop()  # The node must end with this.
        # Before OpenGL is loaded: a build imports Triton, whose LLVM would crash beside Mesa's.
        policy = _prepare_policy(flags, scratch)
        how = f"with the server {flags.server}" if flags.server else f"in the mode {policy['mode']}"
        print(f"Starting the node {how}.", flush=True)
        count = None if flags.interactive else flags.episodes
        play = _reach_balls if flags.scene == "balls" else _pick_cubes
        with (
            reporting(count, flags.json, flags.animation) as report,
            closing(play(flags, policy)) as episodes,
        ):
            for episode in episodes:
                report(episode)
