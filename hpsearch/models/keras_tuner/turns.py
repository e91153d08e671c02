"""Lets several trainings, each of which owns its loop, advance one epoch at a time."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
Loop = Callable[[Callable[[T], None]], None]
"""Tells its argument of each epoch."""


class EndFit(BaseException):
    """Ends a hand-written loop too, which would ignore `stop_training` and may catch `Exception`."""


def in_turns(loops: Sequence[Loop[T]], tell: Callable[[list[T]], None]) -> None:
    """`tell` gets every loop's latest. Only one runs at a time, so their threads change no result."""
    if len(loops) == 1:
        loops[0](lambda latest: tell([latest]))
        return
    with ExitStack() as stack:
        running, latest = [stack.enter_context(closing(_epochs(loop))) for loop in loops], dict[int, T]()
        while news := {n: new for n, each in enumerate(running) if (new := next(each, None)) is not None}:
            latest |= news
            tell(list(latest.values()))


def _epochs(loop: Loop[T]) -> Generator[T, None, None]:
    told, goes_on = SimpleQueue[T | None](), SimpleQueue[bool]()

    def wait_for_turn(epoch: T) -> None:
        told.put(epoch)
        if not goes_on.get():
            raise EndFit

    with ThreadPoolExecutor(1) as thread:
        ending = thread.submit(loop, wait_for_turn)
        ending.add_done_callback(lambda _: told.put(None))
        try:
            while (epoch := told.get()) is not None:
                yield epoch
                goes_on.put(True)
        finally:
            goes_on.put(False)
        ending.result()
