"""Results recorded from Karmada v1.18.2, through the plan command. Image hosts were renamed to example ones."""

import json
from pathlib import Path

import pytest


def cases(name):
    lines = (Path(__file__).parents[2] / "cases" / name).read_text().splitlines()
    return pytest.mark.parametrize("case", [json.loads(line) for line in lines], ids=lambda case: case["name"])


@cases("placement.jsonl")
def test_placement(plan, case):
    run = plan(*case["objects"])
    [resource] = run.data["resources"]
    assert run.data["errors"] == []
    if case["expect"].get("unschedulable"):
        assert (run.code, resource["scheduled"]) == (1, False)
    else:
        assert (run.code, resource["scheduled"]) == (0, True)
        assert run.shares(resource["name"]) == case["expect"]["clusters"]
    fleet = sorted(obj["metadata"]["name"] for obj in case["objects"] if obj["kind"] == "Cluster")
    explained = [each["name"] for each in resource["clusters"] + resource["leftOut"] if each["reason"]]
    assert sorted(name for name in explained if name in fleet) == fleet


@cases("overrides.jsonl")
def test_overrides(plan, case):
    run = plan(*case["objects"])
    [resource] = run.data["resources"]
    assert run.data["errors"] == []
    if case["expect"].get("error"):
        assert (run.code, resource["clusters"]) == (1, [])
        assert all("OverridePolicy default/" in error for error in resource["errors"])
    else:
        assert run.code == 0
        assert run.manifests(resource["name"]) == case["expect"]["manifests"]
