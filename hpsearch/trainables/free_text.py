"""Free text is inferred only where that takes nothing away: no format, no model and no stored study."""

from contextlib import suppress
from functools import partial

from hpsearch.data.table import Table, load_table
from hpsearch.errors import HpsearchError, SettingError, listed
from hpsearch.spec.settings import Settings

_KIND = "text"


def read_table(settings: Settings, model_takes_text: bool) -> Table:
    data = settings.data
    load = partial(load_table, data, on_ray=bool(settings.ray.address))
    table, declared = load(), dict(data.features.kinds if data.features else ())
    if not (texts := [each for each in table.features if each.kind == _KIND]):
        return table
    formats = [name for name in settings.export.formats if name in texts[0].refusing_formats]
    obstacle = f"{formats[0]} cannot hold" if formats else None
    obstacle = obstacle if model_takes_text else "a model of your own cannot take"

    stored = _stored_columns(settings)
    if stored != table.fingerprint["columns"] and (stored or obstacle):
        why = f"free text, which {obstacle or 'this study began without'}"
        if len(texts) > sum(kind == _KIND for kind in declared.values()):
            table = load(uninferred={_KIND: why})
    if obstacle and (names := [each.column for each in table.features if each.kind == _KIND]):
        key = ("export", "formats") if model_takes_text else ("data", "features", _KIND)
        raise SettingError(key, f"{obstacle} free text: {listed(names)}. To do without, use data.drop.")
    return table


def _stored_columns(settings: Settings) -> str | None:
    from hpsearch.study import read_study

    # Whatever is wrong with the storage is reported when the study is opened.
    with suppress(HpsearchError), read_study(settings) as study:
        return study.fingerprint.get("columns")
    return None
