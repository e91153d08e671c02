"""Where each setting was written, so that an error can point at it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hpsearch.base.errors import InputError, KeyPath, SettingError


@dataclass
class Origins:
    places: dict[KeyPath, str] = field(default_factory=dict)
    """Such as `space.yaml:14` or `--set`."""

    def describe(self, error: SettingError) -> str:
        for length in range(len(error.key), -1, -1):
            if place := self.places.get(error.key[:length]):
                return f"{place}: {error}"
        return str(error)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add the file and line to any `SettingError` raised inside."""
        try:
            yield
        except SettingError as error:
            raise InputError(self.describe(error)) from None
