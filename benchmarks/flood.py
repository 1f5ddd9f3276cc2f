"""A light load generator for webhooks, in a process of its own."""

import asyncio
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from urllib.parse import urlsplit

import uvloop


async def flood(deliveries, senders):
    """Returns the seconds that each took to be acknowledged, and those that all took."""
    port = urlsplit(deliveries[0].hook.url).port
    requests = list(map(_as_http, deliveries))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return await asyncio.wrap_future(process.submit(_run, port, requests, senders))


def _as_http(delivery):
    body = json.dumps(delivery.payload, separators=(",", ":")).encode()
    head = (
        "POST /webhook HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        f"X-Gitlab-Event: {delivery.event}\r\nX-Gitlab-Token: {delivery.hook.token}\r\n"
        f"Idempotency-Key: {delivery.key}\r\n\r\n"
    )
    return head.encode() + body


def _run(port, requests, senders):
    return uvloop.run(_send_all(port, iter(requests), senders))


async def _send_all(port, requests, senders):
    times, started = [], time.monotonic()

    async def send():
        for request in requests:
            sent = time.monotonic()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            answer = await reader.read()
            times.append(time.monotonic() - sent)
            writer.close()
            assert answer.startswith(b"HTTP/1.1 2"), answer

    await asyncio.wait_for(asyncio.gather(*(send() for _ in range(senders))), 300)
    return times, time.monotonic() - started
