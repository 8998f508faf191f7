import gc
import os
import signal
from unittest import mock

import pytest
import servers

pytest.register_assert_rewrite("support", "corpus_cases")
# A job in the background ignores Ctrl-C, and so would every program that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# With torch and transformers loaded, a collection walks millions of objects that stay anyway.
gc.set_threshold(100_000)


@pytest.fixture
def home(tmp_path_factory):
    """An empty home folder, with an environment in which every endpoint is on loopback."""
    folder = tmp_path_factory.mktemp("home")
    with mock.patch.dict(os.environ, servers.environment(folder), clear=True):
        yield folder


@pytest.fixture
def web(home, tmp_path):
    with servers.Files(tmp_path) as server:
        yield server


@pytest.fixture
def bucket(home, tmp_path):
    with servers.Bucket(tmp_path) as server:
        os.environ.update(
            AWS_ENDPOINT_URL=server.url, AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret"
        )
        yield server


@pytest.fixture
def hub(home, tmp_path):
    with servers.Hub(tmp_path) as server:
        os.environ["HF_ENDPOINT"] = server.url
        yield server
