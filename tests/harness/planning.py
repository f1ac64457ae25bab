"""Planning some objects against the hub, and then really applying them."""

import json

import msgspec

from escadre.operations.plan.live import plan_live
from harness.waiting import eventually


def stream(objects):
    return "\n---\n".join(map(json.dumps, objects))


class Planner:
    """Plans in this process, which saves a start-up for each plan. `run` is the command itself."""

    def __init__(self, fleet, namespace, folder):
        self._fleet, self._namespace, self._file = fleet, namespace, folder / "objects.yaml"

    async def __call__(self, *objects, client=None, **options):
        self._file.write_text(stream(objects))
        files = [str(self._file)] if objects else []
        plan = await plan_live(client or self._fleet.hub.client, files, namespace=self._namespace, **options)
        return msgspec.json.decode(msgspec.json.encode(plan))

    async def run(self, *objects, flags=(), **options):
        arguments = ("plan", "-n", self._namespace, "-f", "-", *flags)
        return await self._fleet.escadre(*arguments, input=stream(objects), check=False, **options)

    async def kubectl(self, verb, *objects, flags=()):
        await self._fleet.hub.kubectl(verb, "-f", "-", *flags, input=stream(objects))

    async def apply(self, *objects, flags=()):
        """With kubectl. Returns once the same objects plan no change."""
        await self.kubectl("apply", *objects, flags=flags)

        async def pending():
            plan = await self(*objects)
            claims = [each["name"] for each in plan["resources"] if each["policy"] != each["previousPolicy"]]
            return [*plan["hub"], *plan["changes"], *plan["errors"], *claims]

        await eventually(pending, equals=[])


def actions(plan, namespace=None):
    return {
        (each["cluster"], each["kind"], each["name"]): each["action"]
        for each in plan["changes"]
        if namespace in (None, each["namespace"])
    }


def diff(plan, cluster, name):
    [change] = [each for each in plan["changes"] if (each["cluster"], each["name"]) == (cluster, name)]
    return {each["path"]: (each["before"], each["after"]) for each in change["diff"]}
