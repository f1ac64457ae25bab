import json
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from escadre.cli.plan import app


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)

    def of(self, name, kind=None):
        [found] = [r for r in self.data["resources"] if r["name"] == name and kind in (None, r["kind"])]
        return found

    def shares(self, name, kind=None):
        return {cluster["name"]: cluster["replicas"] for cluster in self.of(name, kind)["clusters"]}

    def manifests(self, name, kind=None):
        return {cluster["name"]: cluster["manifest"] for cluster in self.of(name, kind)["clusters"]}


@pytest.fixture
def command():
    """Runs `escadre plan` in this process."""

    def run(*args, input=None):
        result = CliRunner().invoke(app, [str(arg) for arg in args], input=input, catch_exceptions=False)
        return Run(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def plan(command):
    """Plans objects, or YAML text, from standard input."""

    def run(*documents, flags=("-o", "json")):
        text = "\n---\n".join(each if isinstance(each, str) else json.dumps(each) for each in documents)
        return command("--offline", "-f", "-", *flags, input=text)

    return run
