"""The processor time of a default draw in a long study: `python -m benchmarks.methods.draw_time`."""

import statistics
import time

from hpsearch.base.trial import Outcome
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.study import SAMPLERS, StudySettings
from hpsearch.search.samplers.auto import Auto
from hpsearch.search.samplers.base import Sampler
from hpsearch.search.spending import Bill, Spending
from hpsearch.storage.observation import Observation

TRIALS, TIMED, STEPS = 10_000, 100, 50


def main() -> None:
    space = FreeSpace.model_validate({f"x{index}": {"min": 0.0, "max": 1.0} for index in range(20)})
    spending = Spending(StudySettings(cost={"name": "steps", "budget": 10**6}))
    sampler, chance = Auto(SAMPLERS.parse("auto"), space, 0, spending=spending), Sampler(None, space, 0)
    seconds = []
    for number in range(TRIALS + TIMED):
        started = time.process_time()
        params = (chance if number < TRIALS else sampler).ask(number)
        seconds.append(time.process_time() - started)
        steps, final = STEPS if number % 5 == 0 else 1, sum((each - 0.3) ** 2 for each in params.values())
        curve = {step: final + 1 / step for step in range(1, steps + 1)}
        outcome = Outcome.COMPLETED if steps == STEPS else Outcome.PRUNED
        expense = spending.add(Bill(steps, 0, 0, steps, True, outcome.is_complete))
        sampler.tell(Observation(number, number, params, outcome, [curve[steps]], curve, expense=expense))
    timed = seconds[TRIALS:]
    print(f"median {statistics.median(timed) * 1000:.0f} ms, longest {max(timed) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
