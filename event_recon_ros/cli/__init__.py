"""The `event-recon` command. Each module here is one of its commands."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from event_recon_ros import __version__
from event_recon_ros.cli import (
    bench,
    calibrate,
    convert,
    demo,
    evaluate,
    export,
    info,
    run,
    simulate,
    train,
    view,
)
from event_recon_ros.errors import USER_ERRORS, describe_error

_COMMANDS = {
    "run": run,
    "view": view,
    "demo": demo,
    "info": info,
    "convert": convert,
    "calibrate": calibrate,
    "simulate": simulate,
    "eval": evaluate,
    "train": train,
    "export": export,
    "bench": bench,
}


class _Termination(KeyboardInterrupt):
    """SIGTERM, raised like Ctrl-C so that open bags and videos are finalized."""


class _OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = _OneLineParser(prog="event-recon", description="Images, flow and depth from events.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    arguments = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("event_recon_ros").setLevel(logging.INFO)
    previous_handler = signal.signal(signal.SIGTERM, _raise_termination)
    try:
        _COMMANDS[arguments.command].execute(arguments)
    except USER_ERRORS as error:
        print(f"event-recon: error: {describe_error(error)}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, SystemError) as error:
        if (interrupt := _find_interrupt(error)) is None:
            raise
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Termination) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _raise_termination(signal_number: int, frame: object) -> NoReturn:
    raise _Termination


def _find_interrupt(error: BaseException | None) -> BaseException | None:
    """Numba wraps an interrupt that arrives as a kernel returns in a `SystemError`."""
    if error is None or isinstance(error, KeyboardInterrupt):
        return error
    return _find_interrupt(error.__cause__)
