"""Measure the latency and memory of Policy.get_action, with new frames on every call."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import tyro
from rich.console import Console
from rich.table import Table

from groot_trt_ros.apps.policy_flags import PolicyFlags, chosen_sizes
from groot_trt_ros.cli.running import as_command, require_ros, save_figures
from groot_trt_ros.errors import PolicyError, require_sockets
from groot_trt_ros.options import MAX_BATCH, check_count
from groot_trt_ros.robot.parameters import Settings
from groot_trt_ros.signals import interrupt_on_stop


@dataclass
class BenchmarkFlags(PolicyFlags):
    synthetic: Literal["n17_3b"] | None = None
    """Random weights of the released model's sizes, in place of a checkpoint."""
    cameras: int | None = None
    """How many cameras the synthetic model has. By default 2."""
    image_size: str | None = None
    """The cameras' frames: WxH, or key=WxH,key=WxH. By default the bundle's, or 256x256."""
    batch_size: int | None = None
    """Observations in each call. By default the bundle's, or 1."""
    rtc: bool = False
    """Continue each chunk from the last."""
    calls: int = 60
    """How many calls to time, after 10 warm-ups."""
    processors: int | None = None
    """Use only this many of the GPU's processors, as a stand-in for a smaller GPU."""
    through_node: bool = False
    """Also time the real node, from camera frame to command. No packet leaves this machine."""
    robots: tuple[int, ...] = ()
    """Time policy_server instead, with each of these numbers of robots at ten chunks a second."""
    fleet: bool = False
    """With --robots, time policy_server --fleet too."""


def _check(flags: BenchmarkFlags, settings: Settings) -> None:
    check_count("--calls", flags.calls, 10**7)
    if flags.batch_size is not None:
        check_count("--batch-size", flags.batch_size, 1 if flags.through_node else MAX_BATCH)
    if flags.cameras is not None:
        check_count("--cameras", flags.cameras, 16)
        if not flags.synthetic:
            raise PolicyError("--cameras needs --synthetic: a checkpoint has its own cameras.")
    if flags.synthetic and (flags.model_path or flags.engine_dir or settings.mode != "pytorch"):
        raise PolicyError("--synthetic runs in the mode pytorch, without a checkpoint or bundle.")
    for count in flags.robots:
        check_count("--robots", count, 256)
    if flags.robots:
        flags.refuse(("processors", "through_node", "batch_size"), "--robots times a server")
        require_sockets()
    else:
        flags.refuse(("fleet",), "--robots is not given")
    if flags.through_node:
        flags.refuse(("processors",), "The node is a process of its own")
        require_ros()


def main() -> None:
    flags = tyro.cli(BenchmarkFlags, description=__doc__)
    with as_command(), TemporaryDirectory() as scratch:
        settings = flags.settings(demo_notice=not flags.synthetic)
        _check(flags, settings)
        interrupt_on_stop()  # A server or a node must end with this.
        from groot_trt_ros.apps.benchmark.run import Benchmark

        synthetic_cameras = (flags.cameras or 2) if flags.synthetic else None
        benchmark = Benchmark(settings, synthetic_cameras, Path(scratch), flags.processors)
        sizes = chosen_sizes(flags.image_size, settings, benchmark.spec.embodiment.cameras)
        benchmark.warm_up(flags.batch_size, sizes)
        if flags.robots:
            runs = {}
            for name, run in benchmark.measure_served(
                flags.calls, flags.robots, flags.fleet, Path(scratch)
            ):
                runs[name] = run
                print(f"{name}: {', '.join(f'{k} {v:g}' for k, v in run.items())}", flush=True)
            save_figures(flags.json, runs)
            return
        figures = benchmark.measure(flags.calls, flags.rtc, flags.through_node)
        table = Table(show_header=False)
        for name, value in figures.items():
            table.add_row(name, f"{value:.2f}" if isinstance(value, float) else str(value))
        Console(markup=False).print(table)
        save_figures(flags.json, figures)
