import numpy as np

from hpsearch.models.export.ensemble import choose_ensemble


def cost(predictions):
    return float(np.square(predictions).mean())


def test_errors_that_cancel_are_weighted_to_cancel():
    predictions = {0: np.array([1.0]), 1: np.array([-2.0]), 2: np.array([50.0])}
    assert choose_ensemble(predictions, cost, 3) == {0: 2 / 3, 1: 1 / 3}


def test_never_worse_than_the_best_and_never_too_large():
    random = np.random.default_rng(0)
    predictions = {number: random.normal(size=200) for number in range(12)}
    shares = choose_ensemble(predictions, cost, 4)
    assert len(shares) == 4
    assert cost(sum(share * predictions[n] for n, share in shares.items())) < min(
        map(cost, predictions.values())
    )
    assert choose_ensemble({0: np.array([2.0]), 1: np.array([1.0])}, cost, 2) == {1: 1.0}


def test_a_member_that_is_required_but_useless_gets_a_token_share():
    predictions = {0: np.array([1.0]), 1: np.array([-1.0]), 2: np.array([50.0]), 3: np.array([60.0])}
    assert choose_ensemble(predictions, cost, 3, one_of=[2, 3]) == {0: 0.495, 1: 0.495, 2: 0.01}
    assert len(choose_ensemble(predictions, cost, 2, one_of=[2, 3])) == 2
