"""`escadre plan`."""

import io
import sys
from typing import Annotated

import typer

from escadre.cli.options import Format, Output, run

app = typer.Typer()


@app.command()
def plan(
    files: Annotated[
        list[str],
        typer.Option(
            "-f",
            "--filename",
            metavar="PATH",
            help="A file or folder with Clusters, policies, manifests or bindings; - is standard input. Repeatable.",
        ),
    ],
    offline: Annotated[bool, typer.Option("--offline", help="Use the files alone, with no hub.")] = False,
    recursive: Annotated[bool, typer.Option("-R", "--recursive", help="Read subfolders too.")] = False,
    namespace: Annotated[
        str | None, typer.Option("-n", "--namespace", help="For objects that name none. Default: default.")
    ] = None,
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Also print what each cluster is sent. JSON and YAML always have it.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show where each object would go, why, and what each cluster would be sent.

    Exits 1 if something is invalid or cannot be placed. A Secret's values are never shown.
    """
    if not offline:
        raise typer.BadParameter(
            "planning against a hub is not supported; add --offline and give the Clusters as files"
        )

    import msgspec

    from escadre.cli import plan_text
    from escadre.cli.output import print_data
    from escadre.dialects.documents_yaml import write_yaml
    from escadre.operations.plan.offline import plan_offline

    result = run(plan_offline(files, namespace=namespace or "default", recursive=recursive))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Manifests are UTF-8 whatever the locale.
    if output is Format.TEXT:
        plan_text.show(plan_text.resource_lines(result, manifests=manifests), sys.stdout)
    elif output is Format.YAML:
        sys.stdout.write(write_yaml(msgspec.json.decode(msgspec.json.encode(result))))
    else:
        print_data(result, output)
    plan_text.show(plan_text.notice_lines(result, with_resources=output is not Format.TEXT), sys.stderr)
    if result.failed:
        raise typer.Exit(1)
