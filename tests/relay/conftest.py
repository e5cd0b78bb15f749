import asyncio
import uuid
from contextlib import AsyncExitStack

import pytest

from tests.support.processes import redis_server
from turnloom.relay import MemoryRelay, RedisRelay

from .network import PASSWORD


@pytest.fixture(scope="package")
def redis_url():
    with redis_server() as redis:
        yield redis.url


@pytest.fixture
def own_redis():
    with redis_server("--requirepass", PASSWORD) as redis:
        redis.url = redis.url.replace("//", f"//:{PASSWORD}@")
        yield redis


@pytest.fixture
async def opened():
    """Enters relays for the length of a test, then checks that they left no task behind."""
    async with AsyncExitStack() as stack:
        yield stack.enter_async_context
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture(params=["memory", "redis"])
def pair(request, opened):
    """Makes two workers' relays. In memory they are one and the same."""
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None

    async def make(**options):
        if url is None:
            return (await opened(MemoryRelay(**options)),) * 2
        prefix = f"{uuid.uuid4()}:"
        return [await opened(RedisRelay(url, prefix=prefix, **options)) for _ in range(2)]

    return make
