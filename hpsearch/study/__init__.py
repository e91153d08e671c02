"""The search's state: an Optuna study in SQL that any number of processes share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpsearch.study.opening import NoStudy, open_study, read_study
    from hpsearch.study.shared import SharedStudy
    from hpsearch.study.view import StudyView

__all__ = ["NoStudy", "SharedStudy", "StudyView", "open_study", "read_study"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the modules that need no database load without Optuna and SQLAlchemy."""
    if name not in __all__:
        raise AttributeError(f"module 'hpsearch.study' has no attribute {name!r}")
    from hpsearch.study import opening

    return getattr(opening, name)
