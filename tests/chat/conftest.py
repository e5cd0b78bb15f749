import pytest

from .browser import chat_server
from .provider import scripted_provider


@pytest.fixture
def db(tmp_path):
    return tmp_path / "chat.sqlite3"


@pytest.fixture
def provider():
    with scripted_provider() as provider:
        yield provider


@pytest.fixture
def chat(db, provider):
    with chat_server(db, *provider.options) as running:
        yield running
