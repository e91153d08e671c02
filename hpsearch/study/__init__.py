"""The search's state: an Optuna study in SQL that any number of processes share."""

from hpsearch.listener import TrialRecord
from hpsearch.study.export_claim import ExportClaim
from hpsearch.study.opening import NoStudy, check_study, open_study, read_study
from hpsearch.study.shared import SharedStudy, StudyView

__all__ = [
    "ExportClaim",
    "NoStudy",
    "SharedStudy",
    "StudyView",
    "TrialRecord",
    "check_study",
    "open_study",
    "read_study",
]
