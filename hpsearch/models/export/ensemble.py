"""Chooses a weighted average of trials from their validation predictions. No TensorFlow."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from hpsearch.base.objective import Array

_ROUNDS_PER_MEMBER = 3
_TOKEN_SHARE = 0.01


def choose_ensemble(
    predictions: Mapping[int, Array], cost: Callable[[Array], float], size: int, one_of: Collection[int] = ()
) -> dict[int, float]:
    """Trial number -> share, largest first, for at most `size` trials, among them `one_of` these."""
    shares = _greedy(predictions, cost, size)
    if not one_of or shares.keys() & set(one_of):
        return shares
    shares = shares if len(shares) < size else _greedy(predictions, cost, size - 1)
    shares = {number: (1 - _TOKEN_SHARE) * share for number, share in shares.items()}
    rest = sum(share * predictions[number] for number, share in shares.items())
    added = min(one_of, key=lambda each: cost(rest + _TOKEN_SHARE * predictions[each]))
    return shares | {added: shares.get(added, 0) + _TOKEN_SHARE}


def _greedy(predictions: Mapping[int, Array], cost: Callable[[Array], float], size: int) -> dict[int, float]:
    """Greedy selection with replacement (Caruana et al., 2004): each round adds the trial that helps the
    average most, and the best round wins. The first round is the best single trial, so it is never worse.
    """
    picks: Counter[int] = Counter()
    total: Array | float = 0.0
    best_cost, best_picks = float("inf"), picks
    for count in range(1, _ROUNDS_PER_MEMBER * size + 1):
        allowed = predictions if len(picks) < size else picks
        round_cost, number = min((cost((total + predictions[each]) / count), each) for each in allowed)
        picks[number] += 1
        total = total + predictions[number]
        if round_cost < best_cost:
            best_cost, best_picks = round_cost, picks.copy()
    return {number: count / best_picks.total() for number, count in best_picks.most_common()}
