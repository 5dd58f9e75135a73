"""A MuJoCo model as a ROS robot: by itself, or with --latency in step with a node of its own."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from groot_trt_ros.apps.policy_flags import PolicyFlags
from groot_trt_ros.cli.reporting import check_episodes, check_latency, refuse_server, reporting
from groot_trt_ros.cli.running import as_command, require_ros
from groot_trt_ros.demo.sim.libraries import require_mujoco
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import user_path
from groot_trt_ros.robot.parameters import POLICY_NAMES
from groot_trt_ros.signals import interrupt_on_stop

if TYPE_CHECKING:
    from groot_trt_ros.demo.sim.scene import Scene

_SHORTEST, _LONGEST = 0.1, 600  # seconds of an episode


@dataclass
class SimFlags(PolicyFlags):
    scene: str = "so101"
    """so101, which has two cubes and a bowl, or the XML file of any MuJoCo model."""
    seed: int = 0
    """That of the first scene; the others count up."""
    seconds: float = 20.0
    """The simulated time that an episode may take."""
    latency: float | None = None
    """Start the node from --config, and let each inference take so many simulated seconds."""
    episodes: int | None = None
    """How many to run with --latency. By default, one."""
    animation: Path | None = None
    """Where to save the first five of those. By default, sim.gif."""
    save_urdf: Path | None = None
    """Only write the robot's URDF to this new file, for make_config."""


def _save_urdf(scene: "Scene", path: Path) -> None:
    from groot_trt_ros.demo.sim.description import urdf_of

    if path.exists():
        raise PolicyError(f"{path} exists already. Choose another --save-urdf, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(urdf_of(scene.physics), encoding="utf-8")
    print(f"Wrote {path}.")


def _run_alone(scene: "Scene", flags: SimFlags) -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from groot_trt_ros.demo.sim.real_time import run_in_real_time
    from groot_trt_ros.demo.sim.topics import choose_topics

    topics = choose_topics(scene.physics, flags.given_settings())
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("sim_robot")
    try:
        with suppress(KeyboardInterrupt):
            run_in_real_time(node, scene, topics, flags.seed)
    finally:
        node.destroy_node()
        rclpy.shutdown()


def _run_in_step(scene: "Scene", flags: SimFlags, latency: float) -> None:
    from groot_trt_ros.demo.sim.lockstep import in_step
    from groot_trt_ros.demo.sim.topics import choose_topics

    given = flags.given_settings()
    if not given.outputs:
        raise PolicyError("Without outputs, nothing would move. Give a --config that has them.")
    refuse_server(given.server)
    settings = flags.settings()
    topics = choose_topics(scene.physics, settings)
    parameters = flags.file_parameters() | settings.model_dump(include=POLICY_NAMES)
    count, animation = flags.episodes or 1, flags.animation or Path("sim.gif")
    with (
        reporting(count, flags.json, animation) as report,
        in_step(scene, topics, parameters) as lockstep,
    ):
        for seed in range(flags.seed, flags.seed + count):
            report(lockstep.episode(seed, settings.instruction or scene.instruction(seed), latency))


def main() -> None:
    flags = tyro.cli(SimFlags, description=__doc__)
    with as_command():
        check_episodes(1 if flags.episodes is None else flags.episodes, flags.seed)
        if not _SHORTEST <= flags.seconds <= _LONGEST:
            raise PolicyError(f"--seconds must be {_SHORTEST} to {_LONGEST}, not {flags.seconds}.")
        if flags.save_urdf:
            flags.refuse(("latency", "config"), "--save-urdf runs nothing")
        if flags.latency is None:
            of_a_node = (
                "episodes",
                "animation",
                "json",
                *sorted(POLICY_NAMES & vars(flags).keys()),
            )
            flags.refuse(of_a_node, "Without --latency no node is started")
        else:
            check_latency(flags.latency)
        require_mujoco()
        from groot_trt_ros.demo.sim.scene import Scene

        scene = Scene(flags.scene, flags.seconds)
        if flags.save_urdf:
            _save_urdf(scene, user_path(flags.save_urdf))
            return
        require_ros()
        from rclpy.exceptions import InvalidTopicNameException

        interrupt_on_stop()
        try:
            if flags.latency is None:
                _run_alone(scene, flags)
            else:
                _run_in_step(scene, flags, flags.latency)
        except InvalidTopicNameException as error:
            raise PolicyError(f"{error}\nCorrect that topic in the parameter file.") from error
