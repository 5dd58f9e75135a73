"""What this package's server tells a client about its policy."""

import hashlib
from dataclasses import replace
from functools import cached_property

from groot_trt_ros.checkpoint.files import Record
from groot_trt_ros.chunk_maker import ChunkMaker, PolicyInfo

PROTOCOL = 2


class Description(Record):
    protocol: int
    info: PolicyInfo
    digests: dict[str, str]

    @classmethod
    def of(cls, policy: ChunkMaker) -> "Description":
        return cls(protocol=PROTOCOL, info=policy.describe(), digests=policy.digests())

    @cached_property
    def identity(self) -> str:
        """A digest of all that decides the actions, and nothing that differs between machines."""
        info = replace(
            self.info, device="", warnings=(), instruction_tokens=0, shape=None, checkpoint=""
        )
        content = self.model_copy(update={"info": info}).model_dump_json()
        return hashlib.sha256(content.encode()).hexdigest()
