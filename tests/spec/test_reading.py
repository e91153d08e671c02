import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.settings.data import ReadOptions
from hpsearch.tabular.settings.reading import reading_options


def test_options_come_from_set_arguments_or_a_mapping():
    expected = ReadOptions(date_order="dmy", separator="\t", missing=("-999",), header=False)
    sets = ["data.date_order=dmy", "data.separator=tab", "data.missing=[-999]", "data.header=false"]
    assert reading_options(sets) == expected
    assert reading_options(expected.model_dump(exclude_defaults=True)) == expected


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (["data.date_ordre=dmy"], 'Did you mean "data.date_order"'),
        (["study.trials=3"], "--set: study.trials is not one of the options for reading"),
        ({"label": "y"}, "options: data.label is not one of the options for reading"),
        (["data.date_order=dm"], r'--set.*data\.date_order: "dm" is not allowed'),
    ],
)
def test_other_keys_and_values_are_refused(given, problem):
    with pytest.raises(InputError, match=problem):
        reading_options(given)
