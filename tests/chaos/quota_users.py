"""A team that keeps asking for more than its FederatedResourceQuota allows."""

from escadre.api import marks
from escadre.formats.quantities import parse_quantity
from escadre.objects import annotations_of, dig
from harness.capacity import federated_quota
from harness.manifests import deployment, on, policy
from harness.observing import condition, field

NAMES = ("metered-a", "metered-b", "metered-c")
RESOURCE = "ephemeral-storage"  # No other workload of the suite requests it.
LIMIT = 12


def _assigned(binding):
    replicas = sum(each.get("replicas", 0) for each in dig(binding, "spec", "clusters", default=[]))
    return replicas * parse_quantity(
        dig(binding, "spec", "replicaRequirements", "resourceRequest", RESOURCE, default=0)
    )


def _asked(obj):
    requests = obj["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
    return obj["spec"]["replicas"] * parse_quantity(requests[RESOURCE])


class QuotaUsers:
    def __init__(self, fleet, namespace, dice):
        self.fleet, self.namespace, self.dice = fleet, namespace, dice
        self.templates = {}

    async def begin(self):
        divided = on("paris", "tokyo", "ohio") | {"replicaScheduling": {}}
        await self.fleet.hub.apply(
            federated_quota(self.namespace, {RESOURCE: LIMIT, "secrets": 99}, ohio={"secrets": 99}),
            policy("metered", self.namespace, *(deployment(name, "") for name in NAMES), placement=divided),
        )
        for name in NAMES:  # Only two of these fit.
            await self._apply(name, 2, LIMIT // 4)

    async def act(self):
        name = self.dice.choice(NAMES)
        await self.dice.choice([self.resize, self.resize, self.resize_all, self.delete])(name)

    async def resize(self, name):
        await self._apply(name, self.dice.randint(1, 4), self.dice.randint(1, 3))

    async def _apply(self, name, replicas, request):
        self.templates[name] = deployment(name, self.namespace, replicas, requests={RESOURCE: str(request)})
        await self.fleet.hub.apply(self.templates[name])

    async def resize_all(self, _):
        for name in NAMES:
            await self.resize(name)

    async def delete(self, name):
        self.templates.pop(name, None)
        await self.fleet.hub.delete("Deployment", name, self.namespace)

    async def _undo_if_stranded(self, name, binding):
        """A cluster that missed the edit before a refused one waits for the user, as docs/quotas.md says."""
        if name in self.templates and binding and marks.EDIT_REFUSED in annotations_of(binding):
            entries = dig(binding, "status", "aggregatedStatus", default=[])
            if any("waiting for room or quota" in each.get("appliedMessage", "") for each in entries):
                await self._apply(name, 1, 1)

    async def differences(self):
        """Each workload runs as asked, or is refused because that would not fit. Members run what is counted."""
        fleet, namespace = self.fleet, self.namespace
        bindings = {name: await fleet.hub.get("rb", f"{name}-deployment", namespace) for name in NAMES}
        used = sum(map(_assigned, bindings.values()))
        for name, binding in bindings.items():
            await self._undo_if_stranded(name, binding)
            copies = await fleet.copies("Deployment", name, namespace)
            runs, reason = sum(map(_asked, copies.values())), dig(condition(binding, "Scheduled"), "reason")
            asked = _asked(self.templates[name]) if name in self.templates else 0
            if reason == "QuotaExceeded":
                right = used - runs + asked > LIMIT
            else:
                right = runs == asked and reason == ("Success" if asked else None)
            if not right or runs != _assigned(binding):
                return [(name, reason, asked, runs, _assigned(binding), used)]
        status = await field(fleet.hub, "frq", "team", namespace, "status")
        reported = (
            parse_quantity(dig(status, "overallUsed", RESOURCE, default=0)),
            len(dig(status, "aggregatedStatus", default=[])),
        )
        return [] if reported == (used, 1) else [("team", status, used)]

    def check_history(self, bindings):
        """A binding whose next state was found by a list may have shrunk unseen, and is left out until then."""
        moments = [each for name in NAMES for each in bindings.of[f"{name}-deployment"]]
        assert any(dig(condition(each.obj, "Scheduled"), "reason") == "QuotaExceeded" for each in moments)
        for version in {each.version for each in moments}:
            states = (bindings.candidates_at(f"{name}-deployment", version) for name in NAMES)
            used = sum(min(map(_assigned, each), default=0) for each in states)
            assert used <= LIMIT, f"{used} of a quota of {LIMIT} was assigned at {version}"
