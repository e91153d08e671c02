import numpy as np
import pytest

from hpsearch.models.built_in.mlp.schedules import first_settled_epoch, learning_rates
from hpsearch.models.settings.space import Space


def config(**space):
    return Space.model_validate({"learning_rate": 1, "epochs": 100, **space}).configure({})


@pytest.mark.parametrize(
    ("schedule", "halfway", "end"),
    [
        ("constant", 1, 1),
        ("cosine", 0.5, 0),
        ({"cosine": {"final": 0.2}}, 0.6, 0.2),
        ("exponential", 0.1, 0.01),
        ("inverse_sqrt", 50.5**-0.5, 0.1),
        ("step", 0.1, 0.01),
    ],
)
def test_known_values(schedule, halfway, end):
    rates = [learning_rates(config(schedule=schedule), epoch, 1000) for epoch in (1, 50, 100)]
    assert [rates[0][0], rates[1][-1], rates[2][-1]] == pytest.approx([1, halfway, end], abs=1e-3)


def test_warmup_rises_and_is_not_judged():
    np.testing.assert_allclose(learning_rates(config(warmup=0.02), 1, 2), [0.125, 0.375])
    assert first_settled_epoch(config(warmup=0.1)) == 10
    assert first_settled_epoch(config()) == 1
