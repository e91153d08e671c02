"""A weight decay of 0 is 0, and one that is not set is the optimizer's own."""

import pytest

from hpsearch.models.built_in.mlp.optimizers import build_optimizer
from hpsearch.models.settings.space import Space
from hpsearch.storage.spaces import Spaces


def decay(space, params=None):
    return build_optimizer(space.configure(params or {})).weight_decay or 0


@pytest.mark.parametrize(
    ("written", "params", "expected"),
    [
        ({"optimizer": "AdamW", "weight_decay": 0}, {}, 0),
        ({"optimizer": "AdamW", "weight_decay": [0, 0.1]}, {"weight_decay": 0}, 0),
        ({"optimizer": ["Adam", "AdamW"], "weight_decay": 0.0}, {"optimizer": "AdamW"}, 0),
        ({"optimizer": {"AdamW": {"weight_decay": 0}}, "weight_decay": 0.1}, {}, 0),
        ({"optimizer": "AdamW"}, {}, 0.004),
        ({"optimizer": ["Adam", "AdamW"]}, {"optimizer": "AdamW"}, 0.004),
        ({"optimizer": ["Adam", "AdamW"]}, {"optimizer": "Adam"}, 0),
    ],
)
def test_a_space_trains_with_the_same_decay_as_written_and_as_stored(written, params, expected):
    space = Space.model_validate(written)
    assert decay(space, params) == expected
    for options in ({}, {"exclude_unset": True}):
        assert decay(Space.model_validate(space.model_dump(mode="json", **options)), params) == expected


@pytest.mark.parametrize(
    ("written", "digest"), [({"optimizer": "AdamW"}, "d86347ccb479"), ({"weight_decay": 0}, "ffb780ae98c3")]
)
def test_a_space_that_means_what_it_did_is_stored_as_it_was(written, digest):
    assert Spaces(1, Space.model_validate(written)).digest == digest
