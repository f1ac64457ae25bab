"""The hub's part in ManifestWorks."""

from escadre.hub.state import Hub


async def serve_manifest_works(hub: Hub) -> None:
    """Runs until it is cancelled."""
