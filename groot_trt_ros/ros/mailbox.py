"""A subscription that is read when its owner asks, and never wakes the executor.

Waking it costs ten times what reading a message does. At a joint state's rate, that would take
half a core, and Python's lock from the inference.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile


class Mailbox:
    def __init__(
        self, node: Node, kind: Any, topic: str, qos: QoSProfile, raw: bool = False
    ) -> None:
        self._kind, self._depth, self._raw = kind, qos.depth, raw
        self.handle = node.create_subscription(
            kind, topic, lambda message: None, qos, callback_group=_NeverExecuted()
        ).handle

    def messages(self) -> Iterator[Any]:
        """Those that wait, oldest first."""
        for _ in range(self._depth):
            with self.handle:
                taken = self.handle.take_message(self._kind, self._raw)
            if taken is None:
                return
            yield taken[0]


class Doorbell:
    """Lets one thread wait for any of these mailboxes, without an executor's round."""

    def __init__(self, node: Node, mailboxes: Sequence[Mailbox]) -> None:
        self._handles = [mailbox.handle for mailbox in mailboxes]
        # It has no guard conditions, timers, clients, services or events.
        self._set = rclpy_implementation.WaitSet(len(mailboxes), 0, 0, 0, 0, 0, node.context.handle)

    def wait(self, seconds: float) -> None:
        """Returns at once while a message is unread."""
        with ExitStack() as in_use:
            self._set.clear_entities()
            for handle in self._handles:
                in_use.enter_context(handle)
                self._set.add_subscription(handle)
            self._set.wait(round(seconds * 1e9))


class _NeverExecuted(ReentrantCallbackGroup):
    def can_execute(self, entity: Any) -> bool:
        return False
