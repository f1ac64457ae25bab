"""How `escadre plan --offline` scales when each object has an override of its own. It needs no server.

python bench/plan_offline.py [--runs 20]

The sizes take turns: a hundred objects add so little to the start-up that the machine's drift would decide the ratio.
"""

import argparse
import statistics
import sys

from plan import seconds
from rig import deployment, verdict

CLUSTERS = ("ohio", "paris", "tokyo")


def files(count):
    def policy(kind, name, selector, **spec):
        head = {"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": name}}
        selectors = [{"apiVersion": "apps/v1", "kind": "Deployment"} | selector]
        return head | {"spec": {"resourceSelectors": selectors, **spec}}

    for name in CLUSTERS:
        head = {"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}}
        yield head | {"spec": {"syncMode": "Pull"}}
    yield policy("PropagationPolicy", "all", {}, placement={})
    for name in (f"app-{n}" for n in range(count)):
        label = {"labelsOverrider": [{"operator": "add", "value": {"team": name}}]}
        yield deployment(name, "default")
        yield policy("OverridePolicy", name, {"name": name}, overrideRules=[{"overriders": label}])


def main(runs):
    def once(count):
        return seconds(1, "--offline", "-f", "-", objects=list(files(count)), expect=f"{count} of {count}")

    turns = [[once(count) for count in (1, 100, 1000)] for _ in range(runs)]
    one, hundred, thousand = map(statistics.mean, zip(*turns, strict=True))
    print(f"1, 100 and 1,000 objects: {one:.2f}, {hundred:.2f} and {thousand:.2f} s")
    return verdict([("1,000 objects over 100, net of start-up", (thousand - one) / (hundred - one), 12)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    sys.exit(main(**vars(parser.parse_args())))
