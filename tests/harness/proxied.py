from contextlib import asynccontextmanager

from harness.proxy import FaultProxy


@asynccontextmanager
async def proxied_hub(fleet, folder):
    """Stops the control plane, and gives a proxy in front of the hub; `await proxy.start()` runs it through that."""
    await fleet.control_plane.stop()
    async with FaultProxy(fleet.hub.client.endpoint) as proxy:
        kubeconfig = proxy.kubeconfig(folder / "proxied.kubeconfig")
        proxy.start = lambda *args: fleet.control_plane.start(*args, kubeconfig=kubeconfig)
        try:
            yield proxy
        finally:
            proxy.clear()
            await fleet.control_plane.stop()
