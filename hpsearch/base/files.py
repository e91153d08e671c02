"""Writing a file that others may be reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from hpsearch.base.trial_folder import OURS


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, then renames it to `path`, so that nobody finds half a file there.

    After an error `path` is as it was. The temporary name has the same suffix, which some writers go by.
    """
    draft = path.with_name(f"{OURS}{uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
