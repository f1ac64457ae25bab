"""The flags that commands share, and the way from them to a hub."""

import os
import re
from collections.abc import Coroutine
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from escadre.errors import EscadreError

if TYPE_CHECKING:
    from escadre.kube.client import Client
    from escadre.kube.endpoint import Endpoint

T = TypeVar("T")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="The hub's kubeconfig. Default: $KUBECONFIG, else the running sandbox."),
]
Context = Annotated[str | None, typer.Option("--context", help="The hub's context in the kubeconfig.")]
ClusterContext = Annotated[str | None, typer.Option(help="The member's context in its kubeconfig.")]
Namespace = Annotated[str | None, typer.Option("-n", "--namespace", help="The namespace. Default: the context's.")]
AllNamespaces = Annotated[bool, typer.Option("-A", "--all-namespaces", help="Look in every namespace.")]
Output = Annotated[Format, typer.Option("-o", "--output", help="The form of the output.")]


def hub_endpoint(kubeconfig: Path | None, context: str | None) -> "Endpoint":
    """The hub that the user means. `~/.kube/config` is never assumed: it usually points at a member."""
    from escadre.kube.kubeconfig import in_cluster, load_kubeconfig
    from escadre.sandbox.location import running_hub_kubeconfig

    if kubeconfig:
        return load_kubeconfig([kubeconfig], context)
    if paths := [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]:
        return load_kubeconfig(paths, context)
    if sandbox := running_hub_kubeconfig():
        return load_kubeconfig([sandbox], context)
    if endpoint := in_cluster():
        return endpoint
    raise EscadreError("no hub to talk to. Give --kubeconfig, set KUBECONFIG, or start a sandbox with `escadre up`.")


def connect_hub(kubeconfig: Path | None, context: str | None) -> "Client":
    """A client for the hub, to use with `async with`."""
    from escadre.kube.client import Client

    return Client(hub_endpoint(kubeconfig, context))


def member_endpoint(kubeconfig: Path | None, context: str | None) -> "Endpoint":
    from escadre.kube.kubeconfig import in_cluster, load_kubeconfig

    if endpoint := load_kubeconfig([kubeconfig], context) if kubeconfig else in_cluster():
        return endpoint
    raise EscadreError("no member to talk to. Give its kubeconfig with --cluster-kubeconfig.")


def connect_member(kubeconfig: Path | None, context: str | None) -> "Client":
    from escadre.kube.client import Client

    return Client(member_endpoint(kubeconfig, context))


def duration(text: str, flag: str) -> timedelta:
    """As kubectl writes them: 90s, 15m, 1h30m. A bare number is seconds."""
    if not re.fullmatch(r"(\d{1,6}[hms])*\d{1,6}[hms]?", text):
        raise typer.BadParameter(f"{text!r} is not a duration such as 90s, 15m or 2h", param_hint=flag)
    units = {"h": 3600, "m": 60}
    return timedelta(seconds=sum(int(count) * units.get(unit, 1) for count, unit in re.findall(r"(\d+)(\D?)", text)))


def run(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)
