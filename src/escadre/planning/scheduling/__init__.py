"""Where an object goes: filter the fleet, rank what is left, select within the spread, divide the replicas."""

from escadre.planning.scheduling.capacity import Amounts
from escadre.planning.scheduling.decision import Peers, Placed, Request, Unplaced, Verdict
from escadre.planning.scheduling.promises import Promises
from escadre.planning.scheduling.scheduler import schedule
from escadre.planning.scheduling.triggers import needs_scheduling
from escadre.planning.scheduling.views import ClusterView, view
from escadre.planning.scheduling.webster import split_completions

__all__ = [
    "Amounts",
    "ClusterView",
    "Peers",
    "Placed",
    "Promises",
    "Request",
    "Unplaced",
    "Verdict",
    "needs_scheduling",
    "schedule",
    "split_completions",
    "view",
]
