"""Delivery of Deployments to three members, against a client that creates them there itself (the floor).

    python bench/propagation.py [--count 500] [--samples 40]

The servers are plain ones, without the sandbox's tuning. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import os
import statistics
import sys
import time
from collections import Counter

import uvloop
from rig import (
    Sightings,
    bare_fleet,
    deployment,
    divide_deployments,
    for_each,
    new_namespace,
    verdict,
    writes_once_quiet,
)

from escadre.api.binding import RESOURCE_BINDINGS
from escadre.builtin import DEPLOYMENTS
from escadre.objects import dig

FLOOR_ROUNDS = 3
PLAIN_GOGC = "100"


class Load:
    def __init__(self, targets, namespace, seen):
        self._targets, self._namespace, self._seen = targets, namespace, seen

    async def create(self, name):
        await asyncio.gather(*(each.create(DEPLOYMENTS, deployment(name, self._namespace)) for each in self._targets))

    async def median_latency(self, samples):
        """Two Deployments a second, after one that warms the watches up."""
        await self.create("warm-up")
        await self._seen.everywhere(["warm-up"])
        began = {}
        for name in (f"steady-{n}" for n in range(samples)):
            began[name] = time.monotonic()
            await asyncio.gather(self.create(name), asyncio.sleep(0.5))
        return statistics.median(at - began[name] for name, at in (await self._seen.everywhere(began)).items())

    async def burst(self, names):
        began = time.monotonic()
        await for_each(names, self.create)
        return max((await self._seen.everywhere(names)).values()) - began


def fully_applied_template(binding):
    conditions = dig(binding, "status", "conditions", default=[])
    done = any((each["type"], each["status"]) == ("FullyApplied", "True") for each in conditions)
    return binding["spec"]["resource"]["name"] if done else None


async def floor(rig, count, samples):
    members = list(rig.members.values())
    namespace = await new_namespace(*members)
    async with Sightings(members, namespace=namespace) as seen:
        load = Load(members, namespace, seen)
        latency = await load.median_latency(samples)
        before = rig.cpu_by_part()
        bursts = [await load.burst([f"burst-{turn}-{n}" for n in range(count)]) for turn in range(FLOOR_ROUNDS)]
    return latency, statistics.median(bursts), (rig.cpu_by_part() - before).total() / FLOOR_ROUNDS


async def main(count, samples):
    os.environ["GOGC"] = PLAIN_GOGC
    async with bare_fleet() as rig:
        namespace = await new_namespace(rig.hub)
        await divide_deployments(rig.hub, namespace)
        async with (
            Sightings(rig.members.values(), namespace=namespace) as seen,
            Sightings([rig.hub], RESOURCE_BINDINGS, namespace, fully_applied_template) as applied,
        ):
            load, names = Load([rig.hub], namespace, seen), [f"burst-{n}" for n in range(count)]
            latency = await load.median_latency(samples)
            before, cpu, began = await writes_once_quiet(rig.hub), rig.cpu_seconds(), time.monotonic()
            used = [rig.cpu_by_part()]
            delivery = await load.burst(names)
            used.append(rig.cpu_by_part())
            settling = max((await applied.everywhere(names)).values()) - began
            used.append(rig.cpu_by_part())
            spent = await writes_once_quiet(rig.hub) - before - Counter(deployments=count)
            cpu, memory = rig.cpu_seconds() - cpu, rig.memory_mib()
        floor_latency, floor_delivery, floor_cpu = await floor(rig, count, samples)

    print(f"floor:   {count} Deployments in {floor_delivery:.1f} s, median latency {floor_latency * 1000:.1f} ms")
    print(f"Escadre: delivered in {delivery:.1f} s, FullyApplied in {settling:.1f} s, ", end="")
    print(f"median latency {latency * 1000:.1f} ms, {cpu:.1f} s of CPU")
    for phase, part in (("until delivered", used[1] - used[0]), ("then for status", used[2] - used[1])):
        shares = ", ".join(f"{name} {seconds / floor_cpu:.2f}" for name, seconds in part.most_common())
        print(f"CPU {phase}, over all of the floor's: {shares}")
    print("writes: ", ", ".join(f"{name} {total / count:.2f}" for name, total in spent.most_common()))
    return verdict(
        [
            ("Time to deliver, over the floor", delivery / floor_delivery, 4),
            ("Time until every binding is FullyApplied, over the floor", settling / floor_delivery, 6),
            ("Median latency at a low rate, over the floor", latency / floor_latency, 3.5),
            ("Hub writes per object", spent.total() / count, 9),
            ("Peak memory of the control plane, MiB", memory, 100),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=500, help="Deployments in the burst")
    parser.add_argument("--samples", type=int, default=40, help="Deployments for the latency")
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
