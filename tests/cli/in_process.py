"""The command line, called in the test's own process, which spares importing TensorFlow again."""

import io
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from hpsearch.cli.app import main
from tests.export.exports import jobs_in_process


def hpsearch(*arguments):
    out, err, own, set_handler = io.StringIO(), io.StringIO(), os.getpid(), signal.signal
    with (
        patch.object(sys, "argv", ["hpsearch", *map(str, arguments)]),
        # A command's supervisor is a fork, and needs its handlers.
        patch.object(signal, "signal", lambda *given: None if os.getpid() == own else set_handler(*given)),
        jobs_in_process(),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return stop.value.code, out.getvalue(), err.getvalue()


def succeeding(*arguments):
    status, out, err = hpsearch(*arguments)
    assert status == 0, err
    return out, err
