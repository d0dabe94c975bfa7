"""Logs go to standard error: JSON lines, or a console format on a terminal."""

import logging
import os
import sys
from typing import Any

import structlog

from topo_updater.config.settings import Settings


def configure_logging(settings: Settings) -> None:
    terminal = sys.stderr.isatty()
    renderers: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if settings.log_format == "console" or (settings.log_format == "auto" and terminal):
        colors = terminal and not os.environ.get("NO_COLOR")
        renderers = [
            structlog.dev.ConsoleRenderer(colors=colors, exception_formatter=structlog.dev.plain_traceback)
        ]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.DEBUG if settings.v >= 2 else logging.INFO
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # The libraries' failures reach us as errors, and are logged once as findings.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
