"""How the expense of a trial weighs against its gain, where that is what limits the search."""

import math
from collections.abc import Callable

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.config.dimensions import Dimension
from hpsearch.search.samplers.expenses import Expenses, usual_growth
from hpsearch.search.spending import Spending

_MARGIN = 0.15
"""First guesses keep so far from the ends of a range, where most of the useless values are."""
_POWER, _THRIFTY_SHARE = 1.5, 0.7
"""The gain is divided by this power of the expense. The power falls to 0 by this share of the budget."""
_TRIFLE = 0.01
"""A share of the budget that counts as free. A trial that is cheaper still teaches no more."""


def cheap_place(name: str, dimension: Dimension, random: np.random.Generator) -> float:
    """Of a first guess in its range. The more a number is likely to add to the expense, the lower it is."""
    growth = usual_growth(name, dimension)
    places = random.random(1 + round(abs(growth)))
    place = float(places.min() if growth > 0 else places.max())
    return _MARGIN + (1 - 2 * _MARGIN) * place if dimension.is_ordered else place


def pricing(expenses: Expenses, spending: Spending) -> Callable[[Array], Array]:
    """Gives what to take off the log of each point's gain. One that could not finish comes last."""
    most = math.log(spending.left() or 1e-300) - expenses.error
    power = _POWER * max(0, 1 - spending.share_spent() / _THRIFTY_SHARE)
    trifle = math.log(_TRIFLE * spending.total() / expenses.usual_share)

    def price(points: Array) -> Array:
        logs = expenses.log_of(points)
        prices: Array = power * np.logaddexp(logs, trifle) + 100 * np.maximum(0, logs - most)
        return prices

    return price
