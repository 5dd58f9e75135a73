"""The keeper, over a stand-in for a fleet that leaves an orphan and ignores every stop."""

import os
import signal
import subprocess
import sys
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
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
os.system("setsid sleep 100 & echo $!")
print(os.getpid(), flush=True)
sys.exit(int(input()))
"""


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda command, fleet: print(3, file=command.stdin, flush=True), 3),
        (lambda command, fleet: fleet.kill(), 137),
        (lambda command, fleet: command.terminate(), 130),
        (lambda command, fleet: os.killpg(command.pid, signal.SIGINT), 130),
        (lambda command, fleet: os.killpg(command.pid, signal.SIGKILL), -9),
    ],
    ids=["error", "fleet killed", "TERM", "Ctrl-C", "command killed"],
)
def test_what_the_fleet_started_ends_and_nothing_else(end, code):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", FLEET], start_new_session=True, **pipes
    ) as command:
        other, orphan, fleet = (psutil.Process(int(command.stdout.readline())) for _ in range(3))
        try:
            end(command, fleet)
            assert command.wait(30) == code
            if code < 0:  # Otherwise they are gone before the command is.
                psutil.wait_procs([orphan, fleet], timeout=30)
            assert is_dead(orphan) and is_dead(fleet)
            assert not is_dead(other)
        finally:
            for process in filterfalse(is_dead, (other, orphan, fleet)):
                process.kill()
