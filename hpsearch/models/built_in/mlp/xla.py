"""When a trial is long enough for XLA. Counted, not timed, so that a trial always takes the same path."""

from hpsearch.models.built_in.size import flops_per_row, numeric_embedding_settings
from hpsearch.models.settings.config import Config
from hpsearch.tabular.data.encoding import Encoding

_SECONDS_TO_COMPILE = 1.5
_A_STEP, _A_FLOP = 50e-6, 2e-12
"""The seconds saved: the overhead of separate operations, and a tenth of the arithmetic on a typical core."""
_A_BIN, _A_NORMALIZED_UNIT, _A_FREQUENCY = 5e-9, 5e-9, -5e-9
"""For each row. XLA fuses a chain of small operations into one pass, but its sines are slow."""


def repays_xla(steps: int, config: Config, encoding: Encoding, batch_size: int) -> bool:
    embedding = numeric_embedding_settings(config)
    a_measure = _A_BIN * embedding.get("bins", 0) + _A_FREQUENCY * embedding.get("frequencies", 0)
    a_row = _A_FLOP * flops_per_row(config, encoding) + a_measure * encoding.measure_count
    if config.normalization != "none":
        a_row += _A_NORMALIZED_UNIT * config.heads * sum(units for units, _ in config.hidden_units)
    return steps * (_A_STEP + a_row * batch_size) >= _SECONDS_TO_COMPILE
