"""Dividing workloads afresh, through a WorkloadRebalancer."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from escadre.api.binding import RESOURCE_BINDINGS, Binding
from escadre.api.meta import find_condition, now, parse, wire
from escadre.api.rebalancer import REBALANCERS, Rebalancer, RebalancerSpec, WorkloadReference
from escadre.dialects.objects import Ref
from escadre.errors import EscadreError
from escadre.kube.client import Client
from escadre.operations.insight.targets import require_binding
from escadre.planning.bindings import template_of
from escadre.planning.failover import shares_of
from escadre.planning.placing import why_not_ours
from escadre.planning.scheduling.candidates import Strategy, strategy_of

_KEPT_SECONDS = 600


class Rebalanced(NamedTuple):
    template: Ref
    before: str
    after: str
    failure: str


async def divided_bindings(hub: Client, namespace: str) -> list[Binding]:
    bindings = (parse(obj, Binding) for obj in await hub.list(RESOURCE_BINDINGS, namespace))
    return [
        each
        for each in bindings
        if each.spec.replicas and each.spec.placement and strategy_of(each.spec.placement) is not Strategy.DUPLICATED
    ]


async def rebalance(hub: Client, bindings: Sequence[Binding], timeout: float) -> list[Rebalanced]:
    # Requests are told apart by their time, which is in whole seconds.
    if any(each.spec.reschedule_triggered_at == now() for each in bindings):
        await asyncio.sleep(1)
    workloads = tuple(WorkloadReference(**template_of(each)._asdict()) for each in bindings)
    spec = RebalancerSpec(workloads=workloads, ttl_seconds_after_finished=_KEPT_SECONDS)
    created = parse(
        await hub.create(
            REBALANCERS,
            {
                "apiVersion": REBALANCERS.api_version,
                "kind": REBALANCERS.kind,
                "metadata": {"generateName": "rebalance-"},
                "spec": wire(spec),
            },
        ),
        Rebalancer,
    )
    try:
        async with asyncio.timeout(timeout):
            while not parse(await hub.get(REBALANCERS, created.key), Rebalancer).status.finish_time:
                await asyncio.sleep(0.1)
            return [await _outcome(hub, each) for each in bindings]
    except TimeoutError:
        raise EscadreError(
            f"the WorkloadRebalancer {created.key} is not done after {timeout:g} s. Is `escadre run` running?"
        ) from None


async def _outcome(hub: Client, before: Binding) -> Rebalanced:
    while True:
        after = await require_binding(hub, template_of(before))
        scheduled, failure = find_condition(after.status.conditions, "Scheduled"), why_not_ours(after)
        if not failure and (scheduled is None or scheduled.observed_generation != after.metadata.generation):
            await asyncio.sleep(0.1)
            continue
        if not failure and scheduled and scheduled.status != "True":
            failure = scheduled.message
        return Rebalanced(template_of(before), shares_of(before), shares_of(after), failure)
