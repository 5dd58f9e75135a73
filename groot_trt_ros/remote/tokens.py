"""Where the token that opens a server comes from. No message ever quotes it."""

import json
import os
from pathlib import Path

from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import user_path

TOKEN_VARIABLE = "GROOT_API_TOKEN"


class TokenError(PolicyError):
    """The server wants another token."""


def read_token(file: str | Path | None = None) -> str | None:
    """Read the token from this file, or else from the environment."""
    if not file:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        content = user_path(file).read_bytes()
        token = content.decode(json.detect_encoding(content)).strip()
    except (OSError, ValueError) as error:
        # The token itself may have been given in place of the path.
        cause = getattr(error, "strerror", "it is not text")
        raise PolicyError(f"Cannot read the token's file: {cause}. Check its path.") from None
    if not token or "\n" in token:
        raise PolicyError(f"{file} must hold the token, as its only line.")
    return token
