"""The node as a process: its arguments, its log, and a hold on every way out."""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from groot_trt_ros.errors import PolicyError
from groot_trt_ros.heap import keep_freed_memory
from groot_trt_ros.options import user_path
from groot_trt_ros.robot.parameter_file import check_section_names, text_for_ros
from groot_trt_ros.robot.parameters import SINGLES
from groot_trt_ros.ros.node import PolicyNode
from groot_trt_ros.ros.worker import THREAD_NAME, Worker
from groot_trt_ros.signals import stop_signals


def run_node(arguments: list[str], worker_class: type[Worker] = Worker) -> None:
    keep_freed_memory()
    files = _init_ros(arguments)
    node = PolicyNode(worker_class)
    logging.getLogger("groot_trt_ros").handlers = [_RosLog(node)]
    stopping = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal stopping
        first, stopping = not stopping, True
        if first and node.loading:  # It can take minutes, and nothing moves yet.
            raise KeyboardInterrupt

    for number in stop_signals():
        signal.signal(number, stop)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        for file in files:
            check_section_names(file, node.get_fully_qualified_name())
        node.start()
        while not stopping:
            executor.spin_once()  # The node's timers wake it.
    except KeyboardInterrupt:
        pass
    finally:
        for number in stop_signals():  # Python drops handlers as it exits. A repeat would kill it.
            signal.signal(number, signal.SIG_IGN)
        node.close()
        node.destroy_node()
        rclpy.shutdown()
    if any(thread.name.startswith(THREAD_NAME) for thread in threading.enumerate()):
        os._exit(0)  # Python would wait for an inference that may never end.


def _init_ros(arguments: list[str]) -> list[Path]:
    """Start ROS on cleaned copies of the parameter files, and return the originals' paths."""
    files = []
    with TemporaryDirectory() as folder:
        arguments = list(arguments)
        for index, flag in enumerate(arguments[:-1]):
            if flag == "--params-file":
                files.append(given := user_path(arguments[index + 1]))
                copy = Path(folder) / f"{index}-{given.name}"
                copy.write_text(text_for_ros(given), encoding="utf-8")
                arguments[index + 1] = str(copy)
            elif flag in ("-p", "--param"):
                arguments[index + 1] = _with_text_quoted(arguments[index + 1])
        try:
            # rclpy's own handlers shut ROS down at once, and then no hold could be sent.
            rclpy.init(
                args=[sys.argv[0], *arguments], signal_handler_options=SignalHandlerOptions.NO
            )
        except RuntimeError as error:
            raise PolicyError(
                f"ROS cannot use its arguments or parameter files: {error}"
            ) from error
    return files


def _with_text_quoted(rule: str) -> str:
    """Quote the text in `[node:]name:=text`, in which ROS would find numbers and switches."""
    target, separator, value = rule.partition(":=")
    field = SINGLES.get(target.rpartition(":")[2])
    is_yaml = value.startswith(("'", '"')) or value.endswith("\n")  # as launch_ros writes it
    if not (separator and field and field.annotation is str) or is_yaml:
        return rule
    return f"{target}:={json.dumps(value, ensure_ascii=False)}"


class _RosLog(logging.Handler):
    def __init__(self, node: PolicyNode) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy wants each level to be logged from a line of its own.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))
