from enum import StrEnum
from typing import Annotated

import typer

from escadre.cli.options import Context, Kubeconfig, connect_hub

app = typer.Typer()


class Events(StrEnum):
    NOTABLE = "notable"
    ALL = "all"


@app.command()
def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    events: Annotated[
        Events, typer.Option(help="`all` also writes an event for every routine success.")
    ] = Events.NOTABLE,
    cluster_status_interval: Annotated[float, typer.Option(min=0.1, help="Seconds between probes of a member.")] = 10,
    cluster_failure_threshold: Annotated[
        float, typer.Option(min=0, help="Seconds of failed probes before a Ready cluster stops being so.")
    ] = 30,
    cluster_success_threshold: Annotated[
        float, typer.Option(min=0, help="Seconds of good probes before a cluster is Ready again.")
    ] = 30,
    skipped_propagating_apis: Annotated[
        str, typer.Option(help="Kinds never to propagate, as in 'group;group/version;group/version/Kind,Kind;v1/Kind'.")
    ] = "",
    skipped_propagating_namespaces: Annotated[
        str, typer.Option(help="Namespaces never to propagate: regular expressions, separated by commas.")
    ] = "kube-.*",
) -> None:
    """Run the control plane against a hub, until it is stopped."""
    from escadre.cli.serving import serve
    from escadre.member.settings import MemberSettings
    from escadre.operations.run import Settings, run_control_plane
    from escadre.planning.scope import Scope

    settings = Settings(
        members=MemberSettings(
            status_interval=cluster_status_interval,
            failure_threshold=cluster_failure_threshold,
            success_threshold=cluster_success_threshold,
        ),
        scope=Scope(skipped_propagating_apis, [each for each in skipped_propagating_namespaces.split(",") if each]),
        routine_events=events is Events.ALL,
    )

    async def control_plane() -> None:
        async with connect_hub(kubeconfig, context) as hub:
            await run_control_plane(hub, settings)

    serve(control_plane())
