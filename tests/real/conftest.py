import itertools

import httpx
import pytest

from tests.real.control_plane import ControlPlane, Namespace
from tests.real.programs import Programs

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with Programs(tmp_path_factory.mktemp("cluster")) as programs:
        yield ControlPlane(programs)


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as programs:
        yield programs


@pytest.fixture
async def cluster(control_plane, caller):
    """A new namespace. The `caller` fixture is given the cluster's kubeconfig."""
    caller.environ["KUBECONFIG"] = str(control_plane.kubeconfig)
    name = f"test-{next(_numbers)}"
    async with httpx.AsyncClient(**control_plane.options) as http:
        (
            await http.post("/api/v1/namespaces", json={"metadata": {"name": name}})
        ).raise_for_status()
        yield Namespace(control_plane, http, name)
