"""Actions go from the web process to the worker that holds the sandbox, and answers come back, over Redis.

The worker answers in order. Nothing here outlives an episode or decides a score. A broker that restarts
forgets both, so the asker sends its order again, and the worker carries out each ticket only once.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Self

import msgspec
import redis
import redis.asyncio

from envhub.domain.value import Value
from envhub.gym.refusal import Refusal

LIFETIME = 24 * 3600
MAX_WAITING = 64
POLL = 0.5


class Order(Value):
    kind: Literal["command", "wait", "submit", "leave"]
    command: str = ""
    ticket: str = ""


class Answer(Value, kw_only=True):
    output: str = ""
    exit_code: int | None = None
    steps: int = 0
    last: bool = False  # the worker takes no more, and grading follows


def _key(channel: str, part: str) -> str:
    return f"envhub:channel:{channel}:{part}"


def _address(broker_url: str) -> str:
    return broker_url.replace("redis+socket://", "unix://")


class Inbox:
    """The worker's end. While the broker is away it is merely empty, and `outages` rises."""

    def __init__(self, broker_url: str, channel: str) -> None:
        self._redis: Any = redis.Redis.from_url(_address(broker_url), socket_connect_timeout=2)
        self._channel, self.outages = channel, 0
        self._answered: dict[str, Answer] = {}

    def __enter__(self) -> Self:
        with contextlib.suppress(redis.RedisError):
            self._announce()
        return self

    def __exit__(self, *_: object) -> None:
        with self._redis, contextlib.suppress(redis.RedisError):
            self._redis.delete(_key(self._channel, "open"), _key(self._channel, "orders"))

    def _announce(self) -> None:
        self._redis.set(_key(self._channel, "open"), 1, ex=LIFETIME)

    def keep_open(self) -> None:
        """Notice a broker that is away, or that has come back empty."""
        with contextlib.suppress(redis.RedisError):
            if self._redis.expire(_key(self._channel, "open"), LIFETIME):
                return
            self._announce()
        self.outages += 1

    def take(self) -> Order | None:
        self.keep_open()
        try:
            found = self._redis.blpop([_key(self._channel, "orders")], POLL)
        except redis.RedisError:
            self.outages += 1
            time.sleep(POLL)
            return None
        order = msgspec.json.decode(found[1], type=Order) if found else None
        if order and order.ticket in self._answered:
            self.answer(order, self._answered[order.ticket])
            return None
        return order

    def answer(self, order: Order, answer: Answer) -> None:
        self._answered[order.ticket] = answer
        if len(self._answered) > MAX_WAITING:
            del self._answered[next(iter(self._answered))]
        key = _key(self._channel, order.ticket)
        with contextlib.suppress(redis.RedisError):
            self._redis.pipeline().rpush(key, msgspec.json.encode(answer)).expire(key, 3600).execute()


class Line:
    """The client's end, for one exchange."""

    def __init__(self, broker_url: str, channel: str) -> None:
        self._redis: Any = redis.asyncio.Redis.from_url(_address(broker_url), socket_connect_timeout=2)
        self._channel = channel

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._redis.aclose()
        if isinstance(error, redis.RedisError):
            raise Refusal("EXECUTION_ERROR", "The broker does not answer. The action may not have run.")

    async def is_open(self) -> bool:
        return bool(await self._redis.exists(_key(self._channel, "open")))

    async def send(self, order: Order) -> None:
        key = _key(self._channel, "orders")
        if order.kind == "command" and await self._redis.llen(key) >= MAX_WAITING:
            raise Refusal("CAPACITY_REACHED", f"{MAX_WAITING} actions of this episode are already waiting.")
        await self._redis.pipeline().rpush(key, msgspec.json.encode(order)).expire(key, LIFETIME).execute()

    async def ask(
        self, order: Order, deadline: float, going_on: Callable[[], Awaitable[bool]]
    ) -> Answer | None:
        """None if the deadline passes or the episode ends first. `late` then gets what it comes to."""
        order.ticket = secrets.token_hex(8)
        while True:
            try:
                return await self._exchange(order, deadline, going_on)
            except (redis.ConnectionError, redis.TimeoutError):
                if time.monotonic() + POLL >= deadline:
                    raise
                await asyncio.sleep(POLL)

    async def _exchange(
        self, order: Order, deadline: float, going_on: Callable[[], Awaitable[bool]]
    ) -> Answer | None:
        await self.send(order)
        while True:
            pause = min(POLL, max(deadline - time.monotonic(), 0.01))
            if found := await self._redis.blpop([_key(self._channel, order.ticket)], pause):
                return msgspec.json.decode(found[1], type=Answer)
            if time.monotonic() >= deadline or not await going_on():
                break
        if order.kind == "command":
            key = _key(self._channel, "late")
            await self._redis.pipeline().rpush(key, order.ticket).expire(key, LIFETIME).execute()
        return None

    async def late(self) -> list[Answer]:
        """The answers that have come in since their askers stopped waiting. Each is given out once."""
        answers, key = [], _key(self._channel, "late")
        for ticket in await self._redis.lrange(key, 0, -1):
            if found := await self._redis.lpop(_key(self._channel, ticket.decode())):
                await self._redis.lrem(key, 1, ticket)
                answers.append(msgspec.json.decode(found, type=Answer))
        return answers
