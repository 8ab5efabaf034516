import pytest
from asgiref.sync import async_to_sync

from envhub.accounts.services import add_token
from envhub.accounts.uploads import ANONYMOUS_BYTES, limit_bodies


def post(pieces, headers):
    """The status, and how many bytes reached the site."""
    left, statuses, seen = list(pieces), [], []

    async def receive():
        return {"type": "http.request", "body": left.pop(), "more_body": bool(left)}

    async def send(message):
        statuses.append(message.get("status"))

    async def site(scope, receive, send):
        while (message := await receive())["type"] == "http.request":
            seen.append(len(message["body"]))
            if not message["more_body"]:
                return await send({"status": 200})
        return None

    scope = {"type": "http", "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
    async_to_sync(limit_bodies(site))(scope, receive, send)
    return statuses[0], sum(seen)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "framing", [{"content-length": str(3 * ANONYMOUS_BYTES)}, {"transfer-encoding": "chunked"}]
)
def test_only_a_known_user_may_send_a_large_body(user_named, framing):
    body = [bytes(ANONYMOUS_BYTES)] * 3
    status, seen = post(body, framing | {"authorization": "Bearer wrong"})
    assert status == 413 and seen <= ANONYMOUS_BYTES
    token = add_token(user=user_named("owner"))
    assert post(body, framing | {"authorization": f"Bearer {token}"}) == (200, 3 * ANONYMOUS_BYTES)
