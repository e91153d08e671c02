"""For fine-tuning: an encoding under which an earlier model's weights keep their meaning."""

from collections.abc import Hashable
from typing import Any

from hpsearch.data.encoding import Encoding, Feature


def inherit(encoding: Encoding, earlier: Encoding) -> Encoding:
    """Shared columns keep their earlier scaling and categories, and new categories come after those."""
    before = {feature.column: feature for feature in earlier.features}
    features = tuple(_feature(feature, before.get(feature.column)) for feature in encoding.features)
    place = {name: index for index, name in enumerate(measure_names(earlier))}
    places = [place.get(name) for name in measure_names(encoding)]
    scalings = dict(encoding.scalings)
    for name in scalings.keys() & earlier.scalings.keys():
        old: dict[str, Any] = dict(earlier.scalings[name])
        scalings[name] = scalings[name].model_copy(
            update={
                field: tuple(
                    new if at is None else old[field][at] for new, at in zip(values, places, strict=True)
                )
                for field, values in scalings[name]
            }
        )
    label = encoding.label.after(earlier.label)
    return encoding.model_copy(update={"features": features, "scalings": scalings, "label": label})


def measure_names(encoding: Encoding) -> list[Hashable]:
    """What each measure means, in terms that hold across encodings."""
    return [
        (feature.column, feature.kind, part)
        for feature in encoding.measured
        for part in ["value", *((wave, period) for period in feature.periods for wave in ("sin", "cos"))]
    ]


def _feature(feature: Feature, earlier: Feature | None) -> Feature:
    if earlier is None or earlier.is_text != feature.is_text:
        return feature
    # One-hot or embedding is chosen by the vocabulary's size, which must not cost the learned weights.
    both_categorical = not (feature.measure_count or earlier.measure_count)
    return feature.model_copy(
        update={
            "kind": earlier.kind if both_categorical else feature.kind,
            "vocabulary": tuple(dict.fromkeys([*earlier.vocabulary, *feature.vocabulary])),
            "aliases": earlier.aliases | feature.aliases,
            "flags_missing": feature.flags_missing or (earlier.flags_missing and bool(feature.measure_count)),
        }
    )
