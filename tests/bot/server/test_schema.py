"""schemathesis against the real server, which may reach nothing but the fake GitLab."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.harness import API_TOKEN


@pytest.mark.real
async def test_no_generated_request_gets_a_5xx(cli, tmp_path):
    (tmp_path / "pinmerge.toml").write_text('projects = ["shop/api"]')
    bot, url = await cli.serve(
        *("--config", tmp_path / "pinmerge.toml"),
        PINMERGE_API_TOKEN=API_TOKEN,
        PROMETHEUS_URL="http://127.0.0.1:9",
        KUBECONFIG=tmp_path / "no-cluster",
    )
    log = asyncio.create_task(bot.stderr.read())
    # A generated `wait` would hold a long poll open for minutes.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = "0"')
    fuzzer = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{url}/openapi.json", "--header", f"Authorization: Bearer {API_TOKEN}"),
        *("--checks", "not_a_server_error,response_schema_conformance,status_code_conformance"),
        *("--seed", "1", "--max-examples", "50", "--phases", "coverage,fuzzing"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    report, _ = await fuzzer.communicate()
    bot.terminate()

    assert fuzzer.returncode == 0, report.decode()
    assert b"Traceback" not in await log
