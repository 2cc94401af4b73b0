"""Showing how far a long job has come."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

Update = Callable[[int, int], None]  # Takes the steps that are done, and their total.


@contextmanager
def progress_bar(description: str) -> Iterator[Update]:
    """Yield `update(done, total)`. Without a terminal, each tenth is logged."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, tenths_logged = Console(stderr=True), 0

    def log(done: int, total: int) -> None:
        nonlocal tenths_logged
        if (tenths := 10 * done // max(total, 1)) != tenths_logged:
            logger.info("%s: %d/%d", description, done, total)
            tenths_logged = tenths

    if not console.is_terminal:
        yield log
        return
    # Without automatic refresh there is no thread, so workers can be forked safely.
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task(description, total=None, visible=False)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, visible=True, refresh=True
        )
