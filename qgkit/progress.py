"""Progress on stderr: a bar on a terminal, and periodic log lines otherwise."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress

logger = logging.getLogger(__name__)
_LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress(
    title: str, total: int, completed: int = 0, visible: bool = True
) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each unit of work."""
    console = Console(stderr=True)
    bar = Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,  # spans the pauses for validation
        disable=not (visible and console.is_terminal),
    )
    task = bar.add_task(title, total=total, completed=completed)
    last_log_time = time.monotonic()

    def advance_progress() -> None:
        nonlocal last_log_time
        bar.advance(task)
        if visible and bar.disable and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time, state = time.monotonic(), bar.tasks[0]
            remaining_time = timedelta(seconds=state.time_remaining or 0)
            logger.info("%s: %.0f%%, %s remaining", title, state.percentage, remaining_time)

    with nullcontext() if bar.disable else bar:
        yield advance_progress
