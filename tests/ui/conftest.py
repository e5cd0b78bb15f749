from functools import partial

import pytest

from .pages import Page, node


@pytest.fixture(scope="package")
def open_page():
    with node() as process:
        yield partial(Page, process)
