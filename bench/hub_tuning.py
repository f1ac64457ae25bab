"""What the hub's API server gains from collecting its garbage less often, and what that costs it in memory.

    python bench/hub_tuning.py [--count 500] [--rounds 3]

The settings take turns, each on a new fleet, under the burst of propagation.py. GOGC=100 is a plain API server.
The machine's speed drifts by more than the gain, so each turn is measured against the CPU of its other processes.
"""

import argparse
import statistics
import sys
import time

import uvloop
from propagation import Load, fully_applied_template
from rig import ROOT, Sightings, bare_fleet, divide_deployments, new_namespace, restart_api_server, run_from

from escadre.api.binding import RESOURCE_BINDINGS

SETTINGS = (100, 200, 400)
COLUMNS = ("time until FullyApplied", "its CPU", "its peak memory")


async def measure(gogc, count):
    async with bare_fleet() as rig:
        await restart_api_server(rig, "hub", {"GOGC": str(gogc)})
        await run_from(rig, ROOT / "src")
        namespace = await new_namespace(rig.hub)
        await divide_deployments(rig.hub, namespace)
        async with (
            Sightings(rig.members.values(), namespace=namespace) as seen,
            Sightings([rig.hub], RESOURCE_BINDINGS, namespace, fully_applied_template) as applied,
        ):
            load, names = Load([rig.hub], namespace, seen), [f"burst-{n}" for n in range(count)]
            await load.median_latency(4)
            before, began = rig.cpu_by_part(), time.monotonic()
            await load.burst(names)
            settling = max((await applied.everywhere(names)).values()) - began
            used = rig.cpu_by_part() - before
            own = used.pop("the hub")
            return settling / used.total(), own / used.total(), rig.memory_mib("hub-apiserver")


async def main(count, rounds):
    results = {gogc: [] for gogc in SETTINGS}
    for turn in range(rounds):
        for gogc in SETTINGS[:: -1 if turn % 2 else 1]:
            results[gogc].append(result := await measure(gogc, count))
            print("GOGC={}: time {:.3f}, CPU {:.3f}, {:.0f} MiB".format(gogc, *result), flush=True)
    medians = {gogc: list(map(statistics.median, zip(*runs, strict=True))) for gogc, runs in results.items()}
    for gogc in SETTINGS[1:]:
        ratios = zip(COLUMNS, medians[gogc], medians[SETTINGS[0]], strict=True)
        print(
            f"GOGC={gogc}, over a plain one:", ", ".join(f"{name} {ours / plain:.2f}" for name, ours, plain in ratios)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=500, help="Deployments in the burst")
    parser.add_argument("--rounds", type=int, default=3)
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
