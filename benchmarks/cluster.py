"""A real control plane on loopback: etcd, the API server and the controller manager."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from tests.real.control_plane import ControlPlane, Namespace
from tests.real.programs import Programs


@asynccontextmanager
async def real_cluster():
    """Its namespace `default`. Commands find it through KUBECONFIG."""
    with Programs(Path.cwd()) as programs:
        plane = ControlPlane(programs)
        os.environ["KUBECONFIG"] = str(plane.kubeconfig)
        async with httpx.AsyncClient(**plane.options) as http:
            yield Namespace(plane, http, "default")
