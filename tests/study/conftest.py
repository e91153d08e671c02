import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.study.searching import Crew
from tests.study.servers import SERVERS, Missing


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def running_servers():
    """Each kind starts when a test first asks for it."""
    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(SERVERS[kind]()))


@pytest.fixture(params=SERVERS)
def server(request, running_servers):
    try:
        return running_servers(request.param)
    except Missing as missing:
        skip_outside_ci(str(missing))


@pytest.fixture
def url(server):
    return server.new_url()


@pytest.fixture
def crew():
    with Crew() as crew:
        yield crew
