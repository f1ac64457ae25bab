"""Delivery to a pull member against delivery to a push member of the same fleet, and the agent's memory.

python bench/pull.py [--count 500]
"""

import argparse
import sys
from collections import Counter

import uvloop
from propagation import Load
from rig import Sightings, bare_fleet, divide_deployments, new_namespace, verdict, writes_once_quiet

MODES = {"push": "paris", "pull": "tokyo"}


async def main(count):
    burst, latency = Counter(), Counter()
    async with bare_fleet("--members", 2, "--pull", 1) as rig:
        # Halves in the order push, pull, pull, push, so that neither mode always meets the fuller hub.
        for mode in (*MODES, *reversed(MODES)):
            namespace = await new_namespace(rig.hub)
            await divide_deployments(rig.hub, namespace, clusters=[MODES[mode]])
            async with Sightings([rig.members[MODES[mode]]], namespace=namespace) as seen:
                load = Load([rig.hub], namespace, seen)
                latency[mode] += await load.median_latency(10) / 2
                burst[mode] += await load.burst([f"burst-{n}" for n in range(count // 2)])
            await writes_once_quiet(rig.hub, quiet=1)
        memory = rig.memory_mib("tokyo-agent")
    for mode in MODES:
        print(f"{mode}: {count} Deployments in {burst[mode]:.1f} s, median latency {latency[mode] * 1000:.1f} ms")
    return verdict(
        [
            ("Time to deliver by pull, over push", burst["pull"] / burst["push"], 1.5),
            ("Median latency by pull, over push", latency["pull"] / latency["push"], 1.5),
            (f"Peak memory of an agent with {count} Works, MiB", memory, 80),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=500)
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
