"""Taints on clusters, and the tolerations that let a workload in all the same."""

from collections.abc import Iterable

from escadre.api.meta import Taint, Toleration


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    """Match as on Pods. How long the taint is borne is not judged here."""
    if toleration.effect and toleration.effect != taint.effect:
        return False
    if toleration.operator == "Exists":
        return toleration.key in ("", taint.key)
    return toleration.operator in ("", "Equal") and (toleration.key, toleration.value) == (taint.key, taint.value)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return [taint for taint in taints if not any(tolerates(toleration, taint) for toleration in tolerations)]


def describe_taint(taint: Taint) -> str:
    """The taint as kubectl writes it: `key=value:Effect`."""
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"
