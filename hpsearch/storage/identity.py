"""What a study is about, and the refusal to go on when that has changed."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Objective, direction_of
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import WarmStart
from hpsearch.config.objectives import Limit
from hpsearch.config.settings import Settings
from hpsearch.storage import sql
from hpsearch.storage.migrations import defaults_of, migrated_settings
from hpsearch.storage.schema import has_schema
from hpsearch.storage.sql import STUDY_SYSTEM, STUDY_USER

FORMAT_VERSION = 2
_OWN = "hpsearch:study"
_DEFAULTS = "hpsearch:defaults"
_WAY_FORWARD = "start a new study with `--set study.name=NEW`"


@dataclass(frozen=True)
class Identity:
    id: int
    name: str
    uid: str
    """Differs between two studies of one name, such as before and after a database was deleted."""
    objectives: tuple[str, ...]
    """The metric, then any costs."""
    fingerprint: Mapping[str, str]
    total: int | None
    warm_start: WarmStart
    constraints: Mapping[str, Limit] = field(default_factory=dict)
    """Those of the last run to search."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """That run's, as JSON."""


def find(connection: Connection, name: str) -> Identity | None:
    id = sql.find_study(connection, name) if has_schema(connection) else None
    if id is None:
        return None

    def attribute(key: str) -> Any:
        return sql.study_attribute(connection, STUDY_USER, id, key)

    version = attribute("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f'The study "{name}" was written by a newer hpsearch, in format {version}. '
            f"This one reads format {FORMAT_VERSION}: upgrade it."
        )
    if (own := sql.study_attribute(connection, STUDY_SYSTEM, id, _OWN)) is None:
        raise InputError(f'The study "{name}" was not made by hpsearch. To keep it as it is, {_WAY_FORWARD}.')
    objectives = tuple(
        map(Objective.of, (attribute("objective"), *own["costs"]), sql.directions(connection, id))
    )
    fingerprint, settings = attribute("fingerprint"), migrated_settings(attribute("settings") or {})
    limits = settings.get("study", {}).get("constraints", {})
    constraints = {key: Limit(**limit) for key, limit in limits.items()}
    rankings = [sql.study_attribute(connection, STUDY_SYSTEM, id, key) for key in own.get("rankings", ())]
    return Identity(
        id,
        name,
        own["uid"],
        objectives,
        fingerprint,
        attribute("trials"),
        WarmStart(own["warm_start"], rankings),
        constraints,
        settings,
    )


def create(
    connection: Connection, settings: Settings, fingerprint: Mapping[str, str], warm_start: WarmStart
) -> Identity:
    name, objectives, uid = settings.study.name, settings.objectives, uuid.uuid4().hex[:8]
    id = sql.insert_study(connection, name, map(direction_of, objectives))
    rankings = {f"hpsearch:ranking:{index}": each for index, each in enumerate(warm_start.rankings)}
    own = {"uid": uid, "costs": objectives[1:], "warm_start": warm_start.first, "rankings": list(rankings)}
    for table, key, value in (
        (STUDY_USER, "format_version", FORMAT_VERSION),
        (STUDY_USER, "objective", settings.objective),
        (STUDY_USER, "fingerprint", dict(fingerprint)),
        (STUDY_SYSTEM, "study:metric_names", objectives),
        (STUDY_SYSTEM, _OWN, own),
        *((STUDY_SYSTEM, key, ranking) for key, ranking in rankings.items()),
    ):
        sql.set_study_attribute(connection, table, id, key, value)
    return Identity(id, name, uid, objectives, fingerprint, None, warm_start)


def changes(identity: Identity, objectives: Sequence[str], fingerprint: Mapping[str, str]) -> list[str]:
    """Those that would make new trials incomparable with the study's."""
    then = {**identity.fingerprint, "objective": ", ".join(identity.objectives)}
    now = {**fingerprint, "objective": ", ".join(objectives)}
    if then["objective"] == now["objective"]:
        then["its direction"], now["its direction"] = (
            ", ".join(map(direction_of, each)) for each in (identity.objectives, objectives)
        )
    return [change(key, then.get(key), now.get(key)) for key in then | now if then.get(key) != now.get(key)]


def refusal(name: str, changes: Sequence[str]) -> InputError:
    advice = f" Add `--set study.warm_start_from={name}` to try this one's best settings first."
    return InputError(
        f'The study "{name}" cannot go on, because its trials would not be comparable: '
        f"{'; '.join(changes)}.\nUndo that, or {_WAY_FORWARD}.{advice}"
    )


def change(key: str, then: str | None, now: str | None) -> str:
    if any(re.search(r"[0-9a-f]{12}", value) or len(value) > 60 for value in (then, now) if value):
        return f"{key} changed"
    return f"{key} changed from {then or 'nothing'} to {now or 'nothing'}"


def settle_defaults(connection: Connection, identity: Identity, today: Mapping[str, Any]) -> dict[str, Any]:
    """A study keeps each default as it was when first needed, so that its trials compare. Hold its lock."""
    stored = sql.study_attribute(connection, STUDY_SYSTEM, identity.id, _DEFAULTS)
    defaults = {**today, **(defaults_of(identity.settings) if stored is None else stored)}
    if defaults != stored:
        sql.set_study_attribute(connection, STUDY_SYSTEM, identity.id, _DEFAULTS, defaults)
    return defaults


def store_settings(connection: Connection, id: int, settings: Settings, total: int | None) -> None:
    public = settings.model_dump(mode="json", exclude={"env": True, "study": {"storage", "warm_start_from"}})
    sql.set_study_attribute(connection, STUDY_USER, id, "settings", redacted(public))
    sql.set_study_attribute(connection, STUDY_USER, id, "trials", total)
    sql.set_study_attribute(connection, STUDY_USER, id, "format_version", FORMAT_VERSION)
