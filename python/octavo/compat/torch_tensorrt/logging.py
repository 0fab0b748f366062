"""Torch-TensorRT's log levels, over the `octavo` logger."""

import contextlib
import enum
import functools
import logging
from collections.abc import Iterator

_logger = logging.getLogger("octavo")
_handler = logging.StreamHandler()
_handler.setFormatter(logging.Formatter("%(levelname)s: [octavo] %(message)s"))


class Level(enum.IntEnum):
    InternalError = logging.CRITICAL
    Error = logging.ERROR
    Warning = logging.WARNING
    Info = logging.INFO
    Debug = logging.DEBUG
    Graph = 1


def set_reportable_log_level(level: Level) -> None:
    _logger.setLevel(level)
    if not _logger.hasHandlers():
        _logger.addHandler(_handler)


def get_reportable_log_level() -> Level:
    return max((level for level in Level if level <= _logger.getEffectiveLevel()), default=Level.Graph)


def set_is_colored_output_on(colored_output_on: bool) -> None:
    """The log has no colours."""


def set_logging_prefix(prefix: str) -> None:
    _handler.setFormatter(logging.Formatter(f"%(levelname)s: {prefix.replace('%', '%%')}%(message)s"))


def log(level: Level, msg: str) -> None:
    _logger.log(level, "%s", msg)


@contextlib.contextmanager
def _at(level: Level) -> Iterator[None]:
    before, handlers = _logger.level, list(_logger.handlers)
    set_reportable_log_level(level)
    try:
        yield
    finally:
        _logger.setLevel(before)
        _logger.handlers = handlers


internal_errors, errors, warnings, info, debug, graphs = (functools.partial(_at, level) for level in Level)
