"""The signals that ask a command to stop."""

import signal
from types import FrameType


def stop_signals() -> list[signal.Signals]:
    """Ctrl-C, TERM and the closing of the terminal, but not the last under nohup."""
    is_detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_detached else [signal.SIGHUP])]


def interrupt_on_stop() -> None:
    """Make each of them raise `KeyboardInterrupt`, so that a command can end what it started."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        # These often come twice. Only a person's Ctrl-C may cut the clean-up short.
        for repeated in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(repeated, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in stop_signals():
        signal.signal(number, interrupt)
