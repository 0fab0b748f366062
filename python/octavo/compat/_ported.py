"""What both front ends share."""

import os
from typing import Any

from .._native import Error


class MissingError(Error, AttributeError):
    """A name that octavo lacks. `hasattr` says no to it."""


def lacking(name: str, advice: str = "docs/migration.md lists what there is") -> MissingError:
    return MissingError(f"octavo does not have {name}; {advice}")


def options_from_environment() -> dict[str, Any]:
    """A ported script has no other way to reach the accuracy budget."""
    options: dict[str, Any] = {}
    if text := os.environ.get("OCTAVO_MAX_ERROR", "").strip():
        try:
            options["max_error"] = None if text.lower() == "none" else float(text)
        except ValueError:
            raise Error(f"OCTAVO_MAX_ERROR is '{text}'; give a number such as 0.05, or none") from None
    patterns = (pattern.strip() for pattern in os.environ.get("OCTAVO_KEEP_FLOAT", "").split(","))
    return options | {"keep_float": [pattern for pattern in patterns if pattern]}


def method_for(algorithm: str) -> tuple[str | None, str]:
    """The range method for one of TensorRT's algorithms, and a line for the log."""
    if algorithm == "MINMAX_CALIBRATION":
        return "minmax", f"{algorithm} selects min-max ranges"
    return None, f"{algorithm} selects octavo's default recipe"
