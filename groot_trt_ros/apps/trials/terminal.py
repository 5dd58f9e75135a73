"""The person at the terminal: single keys, lines of text, and the signals that end a run."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from groot_trt_ros.signals import stop_signals


class Terminal:
    def __init__(self) -> None:
        self.has_keys, self.wants_to_stop = bool(sys.stdin) and sys.stdin.isatty(), False

    def say(self, text: str) -> None:
        while self.key():
            pass
        with suppress(OSError):  # A window that was closed must not keep the run from being saved.
            print(printable(text), flush=True)

    def key(self) -> str:
        if not self.has_keys or not select.select([sys.stdin], [], [], 0)[0]:
            return ""
        pressed = b""
        with suppress(OSError):
            pressed = os.read(sys.stdin.fileno(), 64)  # An arrow key is several bytes, and no key.
        self.wants_to_stop |= pressed.lower() in (b"", b"q")
        return pressed.decode(errors="replace").lower().replace("\r", "\n")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal only sets `wants_to_stop`, so that it never cuts a step in half."""

        def stop(*_: object) -> None:
            self.wants_to_stop = True

        def restore(settings: list) -> None:
            with suppress(termios.error):
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, settings)

        with ExitStack() as undo:
            if self.has_keys:
                undo.callback(restore, termios.tcgetattr(sys.stdin))
                tty.setcbreak(sys.stdin)
            # Ctrl-Z is among them: nobody would watch a robot whose supervisor is suspended.
            for number in (*stop_signals(), signal.SIGQUIT, signal.SIGTSTP):
                undo.callback(signal.signal, number, signal.signal(number, stop))
            yield


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
