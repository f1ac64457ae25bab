"""The control plane's memory for large objects: those that it propagates, and those that no policy selects.

    python bench/payloads.py [--count 300] [--members 2]

The members are Cluster objects that share one real API server, kept apart by the proxy in splitter.py.
Memory is read as soon as all is applied, and again once the idle connections have closed, with their buffers.
"""

import argparse
import asyncio
import base64
import secrets
import sys

import uvloop
from clusters import enlist, of
from propagation import fully_applied_template
from rig import Sightings, bare_fleet, for_each, new_namespace, verdict
from splitter import NAMESPACE, splitter

from escadre.api.binding import RESOURCE_BINDINGS
from escadre.api.policy import PROPAGATION_POLICIES
from escadre.builtin import CONFIG_MAPS, SECRETS
from escadre.kube.http_pool import IDLE_SECONDS

KILOBYTES = 100
UNSELECTED_SECRETS = 600


def payload():
    return {"text": base64.b64encode(secrets.token_bytes(KILOBYTES * 750)).decode()}


async def select(hub, kind, **selector):
    selectors = [{"apiVersion": "v1", "kind": kind, **selector}]
    spec = {"resourceSelectors": selectors, "placement": {"clusterAffinity": {"exclude": ["paris"]}}}
    await hub.create(*of(PROPAGATION_POLICIES, kind.lower(), NAMESPACE, spec=spec))


async def main(count, members):
    async with bare_fleet("--members", 1) as rig, splitter(rig.members["paris"].endpoint) as (server, ca):
        hub, elsewhere = rig.hub, await new_namespace(rig.hub)
        await enlist(hub, rig.members["paris"], [f"c{n}" for n in range(members)], server, ca)

        def resident():
            return rig.process().memory_info().rss / 2**20

        async def resident_after(resource, names, data=dict):
            await for_each(names, lambda name: hub.create(*of(resource, name, NAMESPACE, data=data())))
            await applied.everywhere(names)
            return resident()

        async def at_rest():
            await asyncio.sleep(IDLE_SECONDS + 2)
            return resident()

        async with Sightings([hub], RESOURCE_BINDINGS, NAMESPACE, fully_applied_template) as applied:
            await select(hub, "ConfigMap")
            await resident_after(CONFIG_MAPS, ["first"])
            start = await at_rest()
            await for_each(
                range(UNSELECTED_SECRETS), lambda n: hub.create(*of(SECRETS, f"s{n}", elsewhere, data=payload()))
            )
            await select(hub, "Secret", name="selected")
            with_secrets = await resident_after(SECRETS, ["selected"])
            before = await at_rest()
            with_maps = await resident_after(CONFIG_MAPS, [f"map-{n}" for n in range(count)], payload)
            after = await at_rest()
        print(f"at rest: {start:.0f}, {before:.0f} and {after:.0f} MiB; peak {rig.memory_mib():.0f} MiB")

    megabytes = count * KILOBYTES / 1000
    print(f"right after their list, the Secrets have added {with_secrets - start:.1f} MiB")
    print(f"right after the burst, each MB of ConfigMaps has added {(with_maps - before) / megabytes:.2f} MiB")
    return verdict(
        [
            (f"MiB for {UNSELECTED_SECRETS * KILOBYTES // 1000} MB of unselected Secrets, at rest", before - start, 5),
            (f"MiB for each MB of ConfigMaps on {members} members, at rest", (after - before) / megabytes, 2.5),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=300, help=f"ConfigMaps of {KILOBYTES} KB")
    parser.add_argument("--members", type=int, default=2)
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
