"""What a function's trial has drawn and reported. It lives in the worker, and answers for every copy."""

import os
import pickle
import secrets
import sys
import threading
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any, NamedTuple

import cloudpickle
from optuna.distributions import BaseDistribution

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Decision, Scalar
from hpsearch.config.dimensions import Dimension
from hpsearch.trials.context import TrialContext


class OutOfReach(RunError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "This trial has ended, or runs on another machine. Here it has the values that it had drawn, "
            "and can neither draw, report nor store anything, nor read the study."
        )


class Chosen(NamedTuple):
    """An object that `suggest_categorical` gave. One that cannot be pickled travels as its label."""

    label: Scalar
    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _unpacked, (self.label, cloudpickle.dumps(self.value))
        except (pickle.PicklingError, TypeError, AttributeError):
            return Chosen, (self.label, self.label)


def _unpacked(label: Scalar, pickled: bytes) -> Chosen:
    return Chosen(label, pickle.loads(pickled))


@dataclass
class Facts:
    drawn: dict[str, Any]
    """As the study stores them, or as `space` gives them."""
    chosen: dict[str, Chosen] = field(default_factory=dict)
    distributions: dict[str, BaseDistribution] = field(default_factory=dict)
    user_attrs: dict[str, Any] = field(default_factory=dict)
    system_attrs: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, float] = field(default_factory=dict)
    last_step: int | None = None
    decision: Decision = Decision.CONTINUE


class TrialState:
    """Its methods are called through `Line.call`, one at a time."""

    def __init__(self, context: TrialContext) -> None:
        self.lock = threading.RLock()
        self._context, self._facts, self._steps = context, Facts(dict(context.config)), set[int]()

    def facts(self) -> Facts:
        return Facts(**{name: copy(value) for name, value in vars(self._facts).items()})

    def trials(self) -> list[Any]:
        return self._context.trials()

    def should_prune(self) -> bool:
        return self._facts.decision != Decision.CONTINUE

    def suggest(self, name: str, distribution: BaseDistribution, dimension: Dimension) -> Any:
        self._facts.distributions.setdefault(name, distribution)
        if name not in self._facts.drawn:
            self._facts.drawn[name] = self._context.suggest(name, dimension)
        return self._facts.drawn[name]

    def report(self, value: float, step: int) -> None:
        if step not in self._steps:  # As in Optuna, a step's first value stands.
            self._steps.add(step)
            self._facts.last_step = step
            decision = self._context.report(step, {self._context.objective: value})
            self._facts.decision = min(self._facts.decision, decision)

    def store(self, table: str, key: str, value: Any) -> None:
        getattr(self._facts, table)[key] = value

    def store_once(self, table: str, key: str, value: Any) -> None:
        getattr(self._facts, table).setdefault(key, value)


class Line:
    """To a trial's state, from any thread, and from any process that is forked or given a pickle."""

    def __init__(self, state: TrialState) -> None:
        self._door, self._token, self._last_known = _door(os.getpid()), secrets.token_hex(), state.facts()
        _running[self._token] = state

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_known": self.facts()}

    def facts(self) -> Facts:
        try:
            facts: Facts = self.call("facts")
        except OutOfReach:
            return self._last_known
        return facts

    def call(self, method: str, *arguments: Any) -> Any:
        if self._door.pid == os.getpid():
            return _answer(self._token, method, arguments)
        try:
            with Client(self._door.address, authkey=self._door.key) as connection:
                connection.send_bytes(pickle.dumps((self._token, method, arguments)))
                error, answer = connection.recv()
        except (OSError, EOFError, AuthenticationError):
            raise OutOfReach from None
        if error:
            raise error
        return answer

    def close(self) -> None:
        """A thread that the trial left running must not speak for the next one."""
        if state := _running.get(self._token):
            with state.lock:
                self._last_known = state.facts()
                del _running[self._token]


_running: dict[str, TrialState] = {}


def _answer(token: str, method: str, arguments: tuple[Any, ...]) -> Any:
    if state := _running.get(token):
        with state.lock:
            if token in _running:
                return getattr(state, method)(*arguments)
    raise OutOfReach


class _Door(NamedTuple):
    pid: int
    address: Any
    key: bytes


@cache
def _door(pid: int) -> _Door:
    """A Unix socket, which on Linux needs no file. Only those who were given the trial have its key."""
    address = f"\0hpsearch-{secrets.token_hex(8)}" if sys.platform == "linux" else None
    listener = Listener(address, "AF_UNIX", backlog=128, authkey=(key := secrets.token_bytes()))
    threading.Thread(target=_serve, args=(listener,), daemon=True).start()
    return _Door(pid, listener.address, key)


def _serve(listener: Listener) -> None:
    while True:
        with suppress(OSError, EOFError, AuthenticationError), listener.accept() as connection:
            request = connection.recv_bytes()
            try:
                reply = pickle.dumps((None, _answer(*pickle.loads(request))))
            except Exception as error:
                reply = pickle.dumps((error if isinstance(error, RunError) else RunError(repr(error)), None))
            connection.send_bytes(reply)
