"""A command that is asked to stop gets to clean up."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys
from groot_trt_ros.signals import interrupt_on_stop

signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
interrupt_on_stop()
try:
    signal.raise_signal(getattr(signal, sys.argv[1]))
    print("went on")
except KeyboardInterrupt:
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGHUP)
    print("cleaned up")
"""


@pytest.mark.parametrize(
    ("name", "on_hang_up", "outcome"),
    [
        ("SIGINT", "SIG_DFL", "cleaned up"),
        ("SIGTERM", "SIG_DFL", "cleaned up"),
        ("SIGHUP", "SIG_DFL", "cleaned up"),
        ("SIGHUP", "SIG_IGN", "went on"),  # nohup
    ],
)
def test_a_repeated_signal_does_not_cut_the_clean_up_short(name, on_hang_up, outcome):
    command = [sys.executable, "-c", PROGRAM, name, on_hang_up]
    assert subprocess.check_output(command, text=True).strip() == outcome
