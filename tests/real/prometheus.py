"""A real Prometheus on loopback, and an exporter whose values a test sets."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.real.programs import free_ports


def scraping(**targets):
    """A config that scrapes each `job="host:port"` five times a second."""
    often = {"scrape_interval": "200ms", "scrape_timeout": "200ms", "evaluation_interval": "200ms"}
    jobs = [
        {"job_name": job, "static_configs": [{"targets": [address]}]}
        for job, address in targets.items()
    ]
    return {"global": often, "scrape_configs": jobs}


class Prometheus:
    """`config` is prometheus.yml as a dict. Its first sample comes about 5 s after the start."""

    def __init__(self, programs, config, *flags):
        [port] = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        (programs.folder / "prometheus.yml").write_text(json.dumps(config))
        programs.start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=prometheus-data",
            f"--web.listen-address=127.0.0.1:{port}",
            f"--web.external-url={self.url}",
            *flags,
            ready=lambda: httpx.get(f"{self.url}/-/ready", trust_env=False).is_success,
        )

    async def until(self, query, timeout=60):
        """The query's series, once it has any."""
        async with (
            asyncio.timeout(timeout),
            httpx.AsyncClient(base_url=self.url, trust_env=False, verify=False) as http,
        ):
            while True:
                response = await http.get("/api/v1/query", params={"query": query})
                if series := response.raise_for_status().json()["data"]["result"]:
                    return series
                await asyncio.sleep(0.05)


class Exporter:
    """Serves `values`, such as `{'err{pod="a"}': 0}`, with `status`, until `programs` end."""

    def __init__(self, programs):
        self.values = {}
        self.status = 200
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                lines = (f"{name} {value}\n" for name, value in exporter.values.copy().items())
                self.send_response(exporter.status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write("".join(lines).encode())

            def log_message(self, *_):
                pass

        server = programs.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        self.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        programs.callback(server.shutdown)
