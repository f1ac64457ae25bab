"""The control plane: the hub's reconcilers and every push member's, in one process over shared caches."""

import asyncio
from dataclasses import dataclass

import structlog

from escadre.hub.control import start_reconcilers
from escadre.hub.state import Hub
from escadre.kinds.interpreters import Interpreters
from escadre.kinds.live import follow_hub
from escadre.kube.caches import Caches
from escadre.kube.client import Client
from escadre.kube.events import Recorder
from escadre.member.push import serve_push_members
from escadre.member.settings import MemberSettings
from escadre.operations.install import require_installed
from escadre.planning.scope import Scope

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    members: MemberSettings
    scope: Scope
    routine_events: bool


async def run_control_plane(client: Client, settings: Settings) -> None:
    """Runs until it is cancelled."""
    await require_installed(client)
    interpreters, recorder = Interpreters(), Recorder(client, routine=settings.routine_events)
    try:
        async with asyncio.TaskGroup() as tasks:
            caches = Caches(client, tasks)
            hub = Hub(caches, tasks, interpreters, recorder, settings.scope)
            tasks.create_task(recorder.run())
            await follow_hub(caches, interpreters, recorder)
            await start_reconcilers(hub, tasks)
            tasks.create_task(serve_push_members(caches, interpreters, recorder, settings.members))
            log.info("control plane running", hub=client.endpoint.server, clusters=len(hub.clusters.all()))
    finally:
        await interpreters.close()
