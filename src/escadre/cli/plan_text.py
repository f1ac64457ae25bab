"""A plan for people to read. Only a terminal gets wrapped lines, so each fact can be found with grep."""

import json
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TextIO

import typer

from escadre.dialects.documents_yaml import write_yaml
from escadre.operations.plan.outcome import Delivery, LeftOut, Plan, ResourcePlan
from escadre.planning.overrides import HIDDEN, Change
from escadre.wording import counted

Line = list[tuple[str, str]]
"""Pieces of text, each with its tone."""

_TONES = {
    "title": typer.style("", bold=True, reset=False),
    "good": typer.style("", fg="green", reset=False),
    "doubt": typer.style("", fg="yellow", reset=False),
    "bad": typer.style("", fg="red", bold=True, reset=False),
    "gone": typer.style("", fg="red", reset=False),
    "quiet": typer.style("", dim=True, reset=False),
}
_RESET = typer.style("")
# Names and messages come from files, and must not be able to steer the terminal or fake a line.
_VISIBLE = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}
_LONGEST_VALUE = 100
_MOST_NAMES = 3


def show(lines: Iterable[Line], stream: TextIO) -> None:
    coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    for line in lines:
        visible = [(text.translate(_VISIBLE), tone) for text, tone in line if text]
        for row in _wrapped(visible, width) if 0 < width < len(plain(visible)) else [visible]:
            stream.writelines(f"{_TONES[tone]}{text}{_RESET}" if coloured and tone else text for text, tone in row)
            stream.write("\n")
    stream.flush()


def plain(line: Line) -> str:
    return "".join(text for text, _ in line).translate(_VISIBLE)


def _wrapped(line: Line, width: int) -> Iterator[Line]:
    """Later rows are indented, so that the signs in the margin stay easy to follow."""
    text = plain(line)
    tones = [tone for piece, tone in line for _ in piece]
    hanging = " " * min(len(text) - len(text.lstrip()) + 4, width // 2)
    done = 0
    for index, row in enumerate(textwrap.wrap(text, width, subsequent_indent=hanging, break_on_hyphens=False)):
        words = row.lstrip() if index else row
        done = text.index(words, done) + len(words)
        runs = groupby(zip(words, tones[done - len(words) : done], strict=True), key=lambda pair: pair[1])
        yield [(hanging if index else "", ""), *(("".join(char for char, _ in run), tone) for tone, run in runs)]


def notice_lines(plan: Plan, *, with_resources: bool) -> Iterator[Line]:
    for warning in plan.warnings:
        yield [("warning: ", "doubt"), (str(warning), "")]
    errors = [str(error) for error in plan.errors]
    if with_resources:
        errors += [f"{each.ref}: {error}" for each in plan.resources for error in each.errors if error not in errors]
    for error in errors:
        yield [("error: ", "bad"), (error, "")]


def resource_lines(plan: Plan, *, manifests: bool) -> Iterator[Line]:
    told_below = {str(error) for error in plan.errors}
    for resource in plan.resources:
        if told_below.isdisjoint(resource.errors):
            yield from _resource(resource, manifests)
        else:
            yield [(str(resource.ref), "title"), ("  (invalid, and left out)", "bad")]
        yield []


def _resource(resource: ResourcePlan, manifests: bool) -> Iterator[Line]:
    origins = [f"policy {resource.policy}"] if resource.policy else []
    if resource.required_by:
        origins.append(f"needed by {_few([f'{parent.kind} {parent.name}' for parent in resource.required_by])}")
    yield [(str(resource.ref), "title"), (f"  ({'; '.join(origins)})" if origins else "", "")]
    for error in resource.errors:
        yield [("  error: ", "bad"), (error, "")]
    for loser in resource.other_policies:
        yield [(f"  The policy {loser.policy} also selects it, but {loser.reason}.", "quiet")]
    for note in resource.notes:
        yield [(f"  {note}", "")]
    yield from _clusters(resource, manifests)
    if resource.dependencies:
        needs = (
            f"{need.kind} {need.name or 'by labels'}{'' if need.found else ' (missing)'}"
            for need in resource.dependencies
        )
        yield [(f"  Takes along: {', '.join(needs)}", "")]
    if resource.depends_on_uid:
        yield [("  note: ", "doubt"), ("a tie is broken by the object's uid, so the hub's shares may differ", "")]
    for warning in resource.warnings:
        yield [("  warning: ", "doubt"), (warning, "")]


def _clusters(resource: ResourcePlan, manifests: bool) -> Iterator[Line]:
    shares = {each.name: _share(each) if resource.replicas is not None else "" for each in resource.clusters}
    width = max(map(len, [*shares, *(left.name for left in resource.left_out)]), default=0)
    share_width = max(map(len, shares.values()), default=0)

    def row(name: str, share: str = "") -> str:
        return f"{name:<{width}}  " + (f"{share:>{share_width}}  " if share_width else "")

    for delivery in resource.clusters:
        held = " (dispatching is suspended)" if delivery.suspended else ""
        yield [(f"  + {row(delivery.name, shares[delivery.name])}", "good"), (delivery.reason, ""), (held, "doubt")]
        for change in delivery.overrides:
            yield [(f"      {_change(change)}", ""), (f"  ({change.policy}, rule {change.rule})", "quiet")]
        if manifests:
            for text in write_yaml(delivery.manifest).removesuffix("\n").split("\n"):
                yield [("      | ", "quiet"), (text, "")]
    alike: defaultdict[tuple[str, str, bool], list[LeftOut]] = defaultdict(list)
    for left in resource.left_out:
        alike[left.rule, left.reason, left.removed].append(left)
    for (rule, reason, removed), group in alike.items():
        names = [left.name for left in group]
        for name in names if removed or len(names) <= _MOST_NAMES else [", ".join(names)]:
            verdict = ("LOSES ITS COPY: " if removed else "", "bad")
            yield [(f"  - {row(name)}", "bad" if removed else "quiet"), verdict, (f"{reason}  [{rule}]", "quiet")]


def _share(delivery: Delivery) -> str:
    before = delivery.previous_replicas
    return str(delivery.replicas) if before in (None, delivery.replicas) else f"{before} -> {delivery.replicas}"


def _change(change: Change) -> str:
    place = change.path if change.sub_path is None else f"{change.path} at {change.sub_path}"
    if change.operator == "remove":
        return f"remove {place}"
    value = HIDDEN if change.value == HIDDEN else json.dumps(change.value, ensure_ascii=False)
    return f"{change.operator} {place}: {value[:_LONGEST_VALUE]}{'...' if len(value) > _LONGEST_VALUE else ''}"


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def summary(plan: Plan) -> Line:
    sent = [resource for resource in plan.resources if resource.clusters]
    clusters = {delivery.name for resource in sent for delivery in resource.clusters}
    text = f"{len(sent)} of {counted(len(plan.resources), 'object')} sent to {counted(len(clusters), 'cluster')}"
    line = [(f"Plan: {text}", "title")]
    if removed := sum(left.removed for resource in plan.resources for left in resource.left_out):
        line += [(", ", ""), (f"{removed} {'copy' if removed == 1 else 'copies'} removed", "bad")]
    if errors := len({*map(str, plan.errors)} | {e for r in plan.resources for e in r.errors}):
        line += [(", ", ""), (counted(errors, "error"), "bad")]
    return [*line, (".", "")]
