"""Hands Kiln's log lines to `logging`, which is imported only if the program has done so."""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kiln import _core

if TYPE_CHECKING:
    from logging import Logger

# These are logging's numbers, in the order of kiln_log_level.
DEBUG, INFO, WARNING, ERROR = LEVELS = 10, 20, 30, 40
OFF = 100
NAMES = dict(zip(LEVELS, ("debug", "info", "warning", "error"), strict=True))

_has_started = False
_chosen_level: int | None = None  # by KILN_LOG or `log`


def new_runtime(settings: Mapping[str, str]) -> _core.Runtime:
    """Makes a runtime, of whose very first lines the logger hears."""
    global _has_started, _chosen_level
    chosen = settings.get("log", os.environ.get("KILN_LOG", "")).lower()
    if not _has_started:
        _core.set_log_callback(_on_line)
        if not chosen:
            _core.set_log_level("debug")  # The logger's own level then decides.
    runtime = _core.Runtime(settings)
    _has_started = True
    if chosen:
        _chosen_level = next((each for each in LEVELS if NAMES[each].startswith(chosen)), OFF)
    return runtime


def _on_line(level: int, message: bytes) -> None:
    if _follows_setting() or is_enabled(LEVELS[level]):
        write(LEVELS[level], message.decode(errors="replace"))


def _follows_setting() -> bool:
    """Whether KILN_LOG decides alone, which it does unless the logger has a level of its own."""
    logger = _logger()
    return _chosen_level is not None and not (logger and logger.level)


def is_wanted(level: int) -> bool:
    """Whether to write a line of this package's own, to which Kiln has applied no level."""
    return level >= (_chosen_level or 0) and (_follows_setting() or is_enabled(level))


def _logger() -> "Logger | None":
    if "logging" not in sys.modules:
        return None
    import logging

    return logging.getLogger("kiln")


def is_enabled(level: int) -> bool:
    logger = _logger()
    return logger.isEnabledFor(level) if logger else level >= WARNING


def write(level: int, message: str, attributes: Mapping[str, object] | None = None) -> None:
    logger = _logger()
    if logger and logger.hasHandlers():
        record = logger.makeRecord(logger.name, level, "kiln", 0, message, (), None)
        vars(record).update(attributes or {})
        logger.handle(record)
    elif sys.stderr is not None:
        # Logging's own last resort would show only warnings, and not say whose they are.
        sys.stderr.write(f"kiln: {NAMES[level]}: {message}\n")
        sys.stderr.flush()
