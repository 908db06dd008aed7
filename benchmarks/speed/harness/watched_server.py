"""Voltfold's command line, with a line on standard error whenever Numba compiles a function."""

import sys

from numba.core import event

from voltfold.service.cli import main

MARK = "Numba compiles"


class Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        print(MARK, started.data["dispatcher"].py_func.__qualname__, file=sys.stderr, flush=True)

    def on_end(self, _: event.Event) -> None:
        """One line for each function is enough."""


if __name__ == "__main__":
    event.register("numba:compile", Announcer())
    main()
