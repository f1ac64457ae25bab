"""What an operator can tune about the watch over members."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class MemberSettings:
    """All in seconds."""

    status_interval: float = 10.0  # between probes
    failure_threshold: float = 30.0  # of unbroken failure, before Ready turns False
    success_threshold: float = 30.0  # of unbroken success, before it turns True again
    unschedulable_threshold: float = 300.0  # for which a pod finds no node, before that is reported
