"""The keeper, over a stand-in for a fleet that leaves an orphan and may ignore every stop."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import filterfalse

import psutil
import pytest
from served import is_dead

FLEET = """
import os, signal, subprocess, sys
from groot_trt_ros.apps.fleet.keeper import go_on_under_a_keeper

print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)  # a shell's
try:
    go_on_under_a_keeper()
except KeyboardInterrupt:
    sys.exit(130)
for name in sys.argv[1:]:
    signal.signal(signal.Signals[name], signal.SIG_IGN)
os.system("setsid sleep 100 & echo $!")
print(os.getpid(), flush=True)
sys.exit(int(input()))
"""


@contextmanager
def kept(*ignored_signals):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words = [sys.executable, "-c", FLEET, *ignored_signals]
    with subprocess.Popen(words, start_new_session=True, **pipes) as command:
        processes = [psutil.Process(int(command.stdout.readline())) for _ in range(3)]
        try:
            yield command, *processes
        finally:
            for process in filterfalse(is_dead, processes):
                process.kill()


def fail(command, fleet):
    print(3, file=command.stdin, flush=True)


def pause_the_keeper_and_then_fail(command, fleet):
    keeper = fleet.parent()
    for step in (keeper.suspend, keeper.resume):
        step()
        time.sleep(0.5)
    fail(command, fleet)


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (fail, 3),
        (pause_the_keeper_and_then_fail, 3),
        (lambda command, fleet: fleet.kill(), 137),
        (lambda command, fleet: command.terminate(), 130),
        (lambda command, fleet: os.killpg(command.pid, signal.SIGINT), 130),
        (lambda command, fleet: os.killpg(command.pid, signal.SIGKILL), -9),
    ],
    ids=["error", "paused", "fleet killed", "TERM", "Ctrl-C", "command killed"],
)
def test_what_the_fleet_started_ends_and_nothing_else(end, code):
    with kept("SIGINT", "SIGTERM", "SIGHUP") as (command, other, orphan, fleet):
        end(command, fleet)
        assert command.wait(30) == code
        if code < 0:  # Otherwise they are gone before the command is.
            psutil.wait_procs([orphan, fleet], timeout=30)
        assert is_dead(orphan) and is_dead(fleet)
        assert not is_dead(other)


def test_the_fleet_is_asked_to_stop_when_its_keeper_is_killed():
    with kept() as (command, _, _, fleet):
        fleet.parent().kill()
        assert command.wait(30) == 137
        psutil.wait_procs([fleet], timeout=10)
        assert is_dead(fleet)
