"""The keys of a space file that a function and a command share."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from hpsearch.base.errors import SettingError
from hpsearch.base.redaction import SHORTEST_KNOWN, secrets_in
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.rules import RANGE_KEYS
from hpsearch.config.section import Section
from hpsearch.config.settings import Settings
from hpsearch.config.study import Positive

_FOR_KERAS = "this is for Keras models that hpsearch trains, and not for a function or a command."


def _as_text(given: Any) -> Any:
    if isinstance(given, str) and "\0" in given:
        raise ValueError("a variable cannot hold a null character.")
    return json.dumps(given) if isinstance(given, int | float) else given


Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, BeforeValidator(_as_text)]]


class Steps(Section):
    epochs: Positive | None = None
    """The last step that a trial reports, which pruners then know from the start."""


class OwnCodeSettings(Settings):
    space_forms = ((*RANGE_KEYS, "default"),)

    space: FreeSpace = Field(default_factory=FreeSpace)
    env: Variables = Field(default_factory=dict, repr=False)
    """Environment variables for a function or a command. Their values are never stored."""
    training: Steps = Field(default_factory=Steps)

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_tables(cls, given: Any) -> Any:
        if given.get("data") is not None:
            raise SettingError(
                ("data",), "a function or a command reads its own data, so this would be ignored."
            )
        for section in ("export", "training"):
            for key in given[section] if isinstance(given.get(section), dict) else ():
                if key != "epochs":
                    raise SettingError((section, key), _FOR_KERAS)
        return given

    @property
    def epochs(self) -> int | None:
        return self.training.epochs

    def secrets(self) -> set[str]:
        values = {value for value in self.env.values() if len(value) >= SHORTEST_KNOWN}
        written = [self.model_dump(exclude={"space"}), self.space.model_extra]
        return super().secrets() | values | secrets_in(written)
