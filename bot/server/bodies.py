from fastapi import Request
from starlette.requests import ClientDisconnect


async def read_body(request: Request, limit: int) -> bytes | None:
    """None as soon as the body is known to be over `limit` bytes, or if the sender has gone."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                return None
    except ClientDisconnect:
        return None
    return bytes(body)
