"""ManifestWorks, as an adapter over the engine."""

from escadre.member.link import Link


async def serve_manifest_works(link: Link) -> None:
    """Runs until it is cancelled."""
