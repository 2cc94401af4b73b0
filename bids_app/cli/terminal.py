"""Messages and exit status, the same for every command."""

import argparse
import atexit
import gc
import logging
import signal
import sys
from collections.abc import Callable

from bids_app.errors import InputError, describe_os_error

logger = logging.getLogger("bids_app")


DONE, FAILED, WRONG_USAGE = 0, 1, 2


class _Messages(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, as the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(level + self.format(record), file=sys.stderr)


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="Show details and tracebacks.")


def run_command(command: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Run a parsed command. Only `-v` shows a traceback."""
    logger.handlers = [_Messages()]
    logger.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    # Without a writable home, as in a container, Matplotlib only warns of its temporary cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    earlier = signal.signal(signal.SIGTERM, _interrupt)
    # Importing PyTorch makes a million lasting objects. Searching them for garbage again and again,
    # and once more on the way out, would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        return command(args)
    except InputError as error:
        logger.error("%s", error, exc_info=args.verbose)
        return WRONG_USAGE
    except OSError as error:
        logger.error("%s", describe_os_error(error), exc_info=args.verbose)
        return FAILED
    except KeyboardInterrupt as stop:
        logger.error("Stopped. What was finished is kept; the same command goes on from there.")
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)
