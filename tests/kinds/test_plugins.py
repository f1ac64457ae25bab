import threading
import tomllib
from pathlib import Path

import pytest
import yaml
from kinds.samples import an, crd, customize, install_plugins, reported

from escadre.kinds import plugins
from escadre.kinds.interpreters import InterpreterError, Interpreters
from escadre.plugin import Dependency, Interpreter, Replicas

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom-kinds"
WIDGET = ("Widget.v1.example.com", f"{__name__}:Widget")
release = threading.Event()


class Widget(Interpreter):
    def revise(self, template, replicas):
        template["spec"]["size"] = replicas
        return template

    def retain(self, desired, observed):
        return desired | {"spec": observed["spec"]}

    def aggregate(self, template, reports):
        return {report.cluster: [report.applied, report.healthy, report.status] for report in reports}


class Faulty(Interpreter):
    def replicas(self, template):
        return Replicas(-1)

    def reflect(self, observed):
        raise SystemExit("no luck")

    def healthy(self, observed):
        return release.wait(10)

    def dependencies(self, template):
        return [Dependency("v1", "Secret", "a"), Dependency("v1", "Secret")]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(*entry_points):
        install_plugins(tmp_path, entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        return Interpreters()

    return install


async def test_the_example_plugin_and_the_example_scripts_agree(interpreters, installed, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE / "plugin")
    project = tomllib.loads((EXAMPLE / "plugin" / "pyproject.toml").read_text())["project"]
    in_python = installed(*project["entry-points"]["escadre.interpreters"].items())
    customize(interpreters, yaml.safe_load((EXAMPLE / "customization.yaml").read_text()))
    cache = next(yaml.safe_load_all((EXAMPLE / "cache.yaml").read_text()))

    for either in (in_python, interpreters):
        count, requirements = await either.replicas(cache)
        assert (count, requirements.resource_request) == (6, {"memory": "256Mi"})
        assert [needed.dependency.name for needed in await either.dependencies(cache)] == ["sessions-password"]


async def test_a_plugin_gets_copies_and_answers_only_what_it_overrides(installed):
    interpreters = installed(WIDGET)
    interpreters.configure(definitions=[crd()])
    widget = an("Widget", spec={"size": 3})
    assert (await interpreters.revise(widget, 0))["spec"] == {"size": 0}
    assert (await interpreters.replicas(widget)).count == 3
    assert (await interpreters.retain(widget, an("Widget", spec={"size": 7})))["spec"] == {"size": 7}
    assert await interpreters.aggregate(widget, reported(a={"up": 1})) == {"a": [True, True, {"up": 1}]}


async def test_a_faulty_plugin_fails_only_its_question(installed, monkeypatch):
    monkeypatch.setattr(plugins, "SECONDS", 0.3)
    interpreters = installed(("Gadget.v1.example.com", f"{__name__}:Faulty"))
    for ask, cause in (
        (interpreters.health, "no answer within"),
        (interpreters.replicas, "not -1"),
        (interpreters.reflect, "by plug-in .*:Faulty: SystemExit: no luck"),
        (interpreters.dependencies, r"dependencies\[1\]: needs a name"),
    ):
        with pytest.raises(InterpreterError, match=cause):
            await ask(an("Gadget"))
    release.set()


async def test_a_plugin_that_does_not_load_is_reported_and_stops_only_its_kind(installed):
    absent, odd, misnamed = ("Gadget.v1.example.com", "absent:X"), ("Pod.v1", "json:loads"), ("widget", "unread:X")
    interpreters = installed(absent, odd, misnamed, WIDGET, WIDGET)
    assert {problem.name: problem.reason for problem in interpreters.problems()} == {
        **dict.fromkeys(("absent:X", "json:loads", "unread:X"), "LoadFailed"),
        WIDGET[1]: "Duplicate",
    }
    for kind, cause in (("Gadget", "No module named 'absent'"), ("Pod", "not a subclass")):
        with pytest.raises(InterpreterError, match=cause):
            await interpreters.dependencies(an(kind))
    assert (await interpreters.revise(an("Widget", spec={}), 1))["spec"] == {"size": 1}
