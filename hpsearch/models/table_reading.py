"""Reads a job's table so that its model can take it, and so that a stored study goes on as it began."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from hpsearch.base.errors import HpsearchError, SettingError, listed
from hpsearch.base.objective import Objective
from hpsearch.models.settings.model import ModelSettings
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.inference import Inference
from hpsearch.tabular.data.table import Table, load_table

_TEXT, _SHORT_TEXT = "text", "short_text"

_Stored = Callable[[], Mapping[str, str]]
"""The study's fingerprint, which is empty if there is no study. It is fetched only where it matters."""


def read_table(settings: ModelSettings, model_takes_text: bool, tuned: Encoding | None = None) -> Table:
    """`tuned` is that of a model to fine-tune, whose weights need its names read as it read them."""
    # A metric of the user's own says nothing about the label, whatever it is called.
    inference = Inference(None if isinstance(settings.objective, Objective) else settings.objective)
    if tuned:
        names = [each.column for each in tuned.features if each.kind == _SHORT_TEXT]
        inference = replace(inference, short_texts=names)
    stored = cache(lambda: stored_fingerprint(settings))
    table = _with_usable_text(settings, inference, stored, model_takes_text)
    if table.lone_truths and stored() and table.fingerprint["data"] != stored().get("data"):
        earlier = replace(inference, lone_truth_is_boolean=True)
        other = _with_usable_text(settings, earlier, stored, model_takes_text)
        if other.fingerprint["data"] == stored().get("data"):
            other.notes.append(
                f"Read as booleans with gaps, as this study began: {listed(other.lone_truths)}."
            )
            table = other
    return table


def _with_usable_text(
    settings: ModelSettings, inference: Inference, stored: _Stored, model_takes_text: bool
) -> Table:
    """Text is inferred only where that takes nothing away: no format, no model and no stored study."""
    data, on_ray = settings.data, bool(settings.ray.address)
    table = load_table(data, on_ray=on_ray, inference=inference)
    if not (texts := [each for each in table.features if each.kind in (_TEXT, _SHORT_TEXT)]):
        return table
    formats = [name for name in settings.export.formats if name in texts[0].refusing_formats]
    obstacle = f"{formats[0]} cannot hold" if formats else None
    obstacle = obstacle if model_takes_text else "a model of your own cannot take"

    columns, declared = stored().get("columns"), dict(data.features.kinds if data.features else ())
    why = f"free text, which {obstacle or 'this study began without'}"
    for kind, without in (_SHORT_TEXT, {"short_texts": ()}), (_TEXT, {"uninferred": {_TEXT: why}}):
        is_inferred = sum(each.kind == kind for each in texts) > list(declared.values()).count(kind)
        if is_inferred and columns != table.fingerprint["columns"] and (columns or obstacle):
            inference = replace(inference, **without)
            table = load_table(data, on_ray=on_ray, inference=inference)
    if obstacle and (texts := [each for each in table.features if each.kind in (_TEXT, _SHORT_TEXT)]):
        key = ("export", "formats") if model_takes_text else ("data", "features", texts[0].kind)
        names = listed([each.column for each in texts])
        raise SettingError(key, f"{obstacle} free text: {names}. To do without, use data.drop.")
    return table


def stored_fingerprint(settings: ModelSettings) -> Mapping[str, str]:
    from hpsearch.storage.reading import read_study

    # Whatever is wrong with the storage is reported when the study is opened.
    with suppress(HpsearchError), read_study(settings) as study:
        return study.fingerprint
    return {}
