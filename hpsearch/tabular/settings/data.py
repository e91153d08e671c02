"""The `data` section."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, create_model, model_validator

from hpsearch.base.errors import KeyPath, SettingError
from hpsearch.config.code import CodeName
from hpsearch.config.section import OneOrMany, Section, Whole
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.columns.values import DateOrder
from hpsearch.tabular.settings.sources import Frame, Rows, ShareOrSource, Source
from hpsearch.tabular.tasks.base import ClassWeight
from hpsearch.tabular.tasks.registry import TASKS

DecimalMark = Literal[".", ","]
FileFormat = Literal["csv", "parquet", "jsonl", "xlsx"]

_LOADER_KEYS = ("loader", "task", "validation", "folds", "seed")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _as_text(given: Any) -> Any:
    """YAML reads the column `2024`, or the class `true`, as something other than text."""
    return str(given).lower() if isinstance(given, int | float) else given


def _separator(given: str) -> str:
    separator = _SEPARATORS.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise ValueError(f'expected one character, such as ";", or tab or space; got {given!r}.')
    return separator


def _codec(given: str) -> str:
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        raise ValueError(f'"{given}" is not a text encoding, such as utf-8, cp1250 or shift_jis.') from None
    return given


def _header(given: Any) -> bool | int:
    if not isinstance(given, int) or (given < 1 and given is not False):
        raise ValueError(f"expected true, false, or the number of the header's row from 1; got {given!r}.")
    return given


def _stream(given: Any) -> bool | Literal["auto"]:
    if isinstance(given, bool):
        return given
    if given != "auto":
        raise ValueError(f"expected true, false or auto; got {given!r}.")
    return "auto"


def _class_weight(given: Any) -> ClassWeight:
    if given == "balanced":
        return "balanced"
    if not isinstance(given, dict) or not given:
        raise ValueError(f"expected balanced, or a weight for each class like {{fraud: 10}}; got {given!r}.")
    for name, weight in given.items():
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 1e-9 <= weight <= 1e9:
            raise SettingError((str(name),), f"expected a weight above 0, got {weight!r}.")
    return {str(_as_text(name)): float(weight) for name, weight in given.items()}


def _label(given: Any) -> str | tuple[str, ...]:
    names = [_as_text(each) for each in (given if isinstance(given, list | tuple) else [given])]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"expected a column's name, or a list of them; got {given!r}.")
    return str(names[0]) if len(names) == 1 else tuple(map(str, names))


Word = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Words = Annotated[tuple[Word, ...], OneOrMany]


_LISTS: dict[str, Any] = {name: (Words, Field((), description=kind.__doc__)) for name, kind in KINDS.items()}
if TYPE_CHECKING:
    TaskName = str
    _ListOfEachKind = Section
else:
    TaskName = Literal[*TASKS]
    _ListOfEachKind = create_model("_ListOfEachKind", __base__=Section, **_LISTS)


class Features(_ListOfEachKind):
    """The kinds of the columns that the model takes."""

    rest: Literal["drop", "infer"] = "drop"
    """What becomes of the columns that are not listed."""

    @property
    def kinds(self) -> list[tuple[str, str]]:
        """Each listed column, with its kind."""
        return [(name, kind) for kind in KINDS for name in getattr(self, kind)]


class Split(Section):
    """How a fraction of the rows is held out. With neither key: at random, stratified for classes."""

    time: Word | None = None
    """Hold out the latest rows by this column of dates or numbers."""
    group: Word | None = None
    """Keep together the rows that share a value of this column, which is then not a feature."""

    @model_validator(mode="before")
    @classmethod
    def _read_random(cls, given: Any) -> Any:
        if given == "random":
            return {}
        if not isinstance(given, dict | cls | None):
            raise ValueError(f"expected random, {{time: COLUMN}} or {{group: COLUMN}}; got {given!r}.")
        return given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.time is not None and self.group is not None:
            raise ValueError("give time or group, not both.")
        return self


class ReadOptions(Section):
    """Overrides for what is otherwise worked out from each file."""

    format: FileFormat | None = None
    """The files' format. csv covers any separator."""
    encoding: Annotated[str, AfterValidator(_codec)] | None = None
    """The text encoding, such as utf-8, cp1250 or shift_jis."""
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    """The character between cells, or tab, or space for any run of blanks."""
    header: Annotated[bool | int, PlainValidator(_header, json_schema_input_type=bool | int)] | None = None
    """The row that names the columns, counted from 1; or false, which names them column_1, column_2, ..."""
    sheet: Word | None = None
    """The worksheet of a workbook, by name."""
    decimal: DecimalMark | None = None
    """The decimal mark. The other of the two then marks thousands."""
    date_order: DateOrder | None = None
    """How to read a date like 01/02/03."""
    missing: Words = ()
    """More spellings of a missing value, in any column, such as -999 or unknown."""


class DataSettings(ReadOptions):
    """The table, its label and how it is split."""

    train: Source
    """A path, a URL, a glob, a list of them, or {url: ..., query: ...}."""
    validation: ShareOrSource = 0.2
    """The rows that rank the trials: a source like `train`, or a fraction of it."""
    test: ShareOrSource | None = None
    """Rows that the search never sees: a source like `train`, or a fraction of it."""
    label: Annotated[str | tuple[str, ...], BeforeValidator(_label, json_schema_input_type=Word | list[Word])]
    """The column to predict, or several: all numbers, or all yes/no."""
    task: TaskName | None = None
    """Inferred from the label when left out."""
    positive: Word | None = None
    """Of two classes, the one that precision, recall and a threshold are about. Default: the true one, or
    the last in order."""
    weight: Word | None = None
    """A column of sample weights."""
    class_weight: (
        Annotated[ClassWeight, PlainValidator(_class_weight, json_schema_input_type=ClassWeight)] | None
    ) = None
    """Weights in the training loss: balanced, or a weight for each class (1 for those not named)."""
    drop: Words = ()
    """Columns to leave out."""
    keep_identifiers: bool = False
    """Also use the columns that look like identifiers or row numbers."""
    features: Features | None = None
    """Left out: every other column, its kind inferred."""
    split: Annotated[
        Split, BeforeValidator(lambda given: given, json_schema_input_type=Split | Literal["random"])
    ] = Split()
    """random, {time: COLUMN} or {group: COLUMN}."""
    folds: Annotated[Whole, Field(ge=2, le=20)] | None = None
    """Cross-validate every trial over this many folds of the training and validation rows."""
    seed: Annotated[Whole, Field(ge=0)] = 0
    """Seeds the split. It is apart from `study.seed`, so that studies with other seeds stay comparable."""
    stream: Annotated[
        bool | Literal["auto"], PlainValidator(_stream, json_schema_input_type=bool | Literal["auto"])
    ] = "auto"
    """Read the table in blocks, and train from shuffled chunks on disk. auto does so past 2 GB."""
    loader: CodeName | None = None
    """file.py:name of a function that returns arrays or tf.data datasets, in place of a table. It is run."""

    @model_validator(mode="before")
    @classmethod
    def _without_a_table(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("loader") is None:
            return given
        for key in given:
            if key in cls.model_fields and key not in _LOADER_KEYS:
                others = ", ".join(_LOADER_KEYS[1:])
                raise SettingError((key,), f"it describes a table. Beside loader, data takes only {others}.")
        return {"train": Frame(None), "label": "label", **given}

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def sources(self) -> dict[KeyPath, Rows]:
        """By the key that names each."""
        given = {"train": self.train, "validation": self.validation, "test": self.test}
        return {("data", key): rows for key, rows in given.items() if not isinstance(rows, float | None)}

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.loader and not isinstance(self.validation, float):
            raise SettingError(("validation",), "beside loader, this can only be a fraction.")
        if sum(share for share in (self.validation, self.test) if isinstance(share, float)) >= 1:
            raise SettingError(("test",), "validation and test together leave no rows to train on.")
        if self.folds and self.split.time is not None:
            raise SettingError(
                ("folds",),
                "folds would train on rows later than those they validate on. Drop it, or split.time.",
            )
        return self
