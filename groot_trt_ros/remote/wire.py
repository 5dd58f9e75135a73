"""Messages as msgpack, with arrays in either of NVIDIA's forms. Nothing is unpickled.

To this package's own server, frames are attached behind the msgpack, which would copy them three
times. Such a message is `_HAS_ATTACHMENTS`, the msgpack's length, the msgpack, and their bytes.
"""

import io
import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

import msgpack
import numpy as np

from groot_trt_ros.errors import PolicyError

MAX_ITEMS = 1 << 16  # in all lists, maps and arrays of text of one request
_NPY_MARKER = "__ndarray_class__"
_HAS_ATTACHMENTS = b"\xc1"  # No msgpack starts with it.
_LENGTH = slice(1, 5)

T = TypeVar("T", bound=Sized)


@dataclass(frozen=True)
class Attached:
    """Marks frames that are to be attached. They are read as a plain array."""

    frames: np.ndarray  # uint8


class Exchange:
    """One request and its reply, whose arrays take the form that the request's had."""

    def __init__(self, uses_npy: bool = False) -> None:
        self._uses_npy, self._items = uses_npy, 0
        self._received = memoryview(b"")
        self._to_attach: list[memoryview] = []

    def read(self, message: bytes | memoryview) -> object:
        if message[:1] == _HAS_ATTACHMENTS:
            whole = memoryview(message)
            end = _LENGTH.stop + int.from_bytes(whole[_LENGTH], "big")
            message, self._received = whole[_LENGTH.stop : end], whole[end:]
        try:
            content = msgpack.unpackb(
                message,
                object_hook=self._read_map,
                list_hook=self._counted,
                max_array_len=MAX_ITEMS,
                max_map_len=MAX_ITEMS,
            )
            if self._received:
                raise ValueError("more bytes are attached than its frames have")
            return content
        except (ValueError, TypeError, KeyError, EOFError, MemoryError) as error:
            raise PolicyError(
                f"The request is not msgpack with whole arrays, as NVIDIA's PolicyClient sends "
                f"it: {type(error).__name__} {error!s:.200}"
            ) from error

    def write(self, content: object) -> bytes:
        packed = bytes(msgpack.packb(content, default=self._write_other))
        if not self._to_attach:
            return packed
        return b"".join(
            [_HAS_ATTACHMENTS, len(packed).to_bytes(4, "big"), packed, *self._to_attach]
        )

    def _counted(self, items: T) -> T:
        """Count items against the limit, as a byte on the wire can become many in memory."""
        self._items += len(items)
        if self._items > MAX_ITEMS:
            raise PolicyError(f"The request has over {MAX_ITEMS} items. Send NumPy arrays.")
        return items

    def _read_map(self, content: dict[Any, Any]) -> object:
        fields = {
            key.decode(errors="replace") if isinstance(key, bytes) else key: value
            for key, value in self._counted(content).items()
        }
        if _NPY_MARKER in fields:
            self._uses_npy = True
            array = np.lib.format.read_array(io.BytesIO(fields["as_npy"]), allow_pickle=False)
        elif "nd" in fields and "data" in fields:
            if fields.get("kind") or not isinstance(fields["type"], str):
                raise PolicyError("Arrays of objects or records are refused: they need pickle.")
            array = np.frombuffer(fields["data"], fields["type"]).reshape(fields.get("shape", ()))
        elif "attached" in fields and self._received:  # in the order of their mention
            size = fields["attached"]
            data, self._received = self._received[:size], self._received[size:]
            array = np.frombuffer(data, np.uint8).reshape(fields["shape"])
        else:
            return fields
        if array.dtype.kind not in "biufU":
            raise PolicyError(f"An array must hold numbers or text, not {array.dtype}.")
        if array.dtype.kind == "U" or not array.size:  # As a list, even an empty one may be huge.
            self._counted(range(min(math.prod(filter(None, array.shape)), MAX_ITEMS + 1)))
        return array if array.ndim else array.item()

    def _write_other(self, value: object) -> object:
        if isinstance(value, Attached):
            self._to_attach.append(np.ascontiguousarray(value.frames).data)
            return {"attached": value.frames.nbytes, "shape": value.frames.shape}
        if isinstance(value, Mapping):
            return dict(value)
        if (array := np.asarray(value)).dtype.kind not in "biufU":
            raise TypeError(f"found {type(value).__name__}")
        if not array.ndim:
            return array.item()
        if self._uses_npy:
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            return {_NPY_MARKER: True, "as_npy": file.getvalue()}
        return {
            b"nd": True,
            b"type": array.dtype.str,
            b"kind": b"",
            b"shape": array.shape,
            b"data": np.ascontiguousarray(array).data,
        }
