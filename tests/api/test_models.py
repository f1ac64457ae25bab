from datetime import UTC, datetime

import pytest
from api.examples import SERVICE_IMPORT, WEB, failing_over, graded, placed, policy, spread
from msgspec.structs import replace

from escadre.api.catalog import SERVED
from escadre.api.cluster import DEFAULT_RESOURCE_MODELS, UNBOUNDED, Cluster, ClusterSpec, effective_cluster_spec
from escadre.api.meta import LabelRequirement, LabelSelector, parse, wire, with_condition
from escadre.api.policy import PropagationPolicy, effective_spec
from escadre.api.schema import schema_of
from escadre.api.work import ManifestIdentifier


def effective(obj):
    return effective_spec(parse(obj, PropagationPolicy))


def undescribed(schema, path):
    for name, child in schema.get("properties", {}).items():
        if not child.get("description") and name != "metadata":
            yield f"{path}.{name}"
        yield from undescribed(child.get("items", child), f"{path}.{name}")


def test_every_field_has_a_description():
    assert [path for kind in SERVED for path in undescribed(schema_of(kind.model), kind.resource.kind)] == []


def test_required_fields_are_written_even_when_empty():
    identifier = ManifestIdentifier(ordinal=0, version="v1", kind="Secret", resource="", name="a")
    assert wire(identifier) == {"ordinal": 0, "version": "v1", "kind": "Secret", "resource": "", "name": "a"}
    assert wire(with_condition((), "Ready", True, "Fine", "", 1))[0]["message"] == ""


def test_a_condition_moves_its_time_only_when_it_flips():
    then = datetime(2020, 1, 1, tzinfo=UTC)
    first, other = with_condition(with_condition((), "Ready", True, "Fine", "", 1), "Other", None, "New", "", 1)
    conditions = (replace(first, last_transition_time=then), other)

    same, kept = with_condition(conditions, "Ready", True, "StillFine", "", 2)
    assert (same.last_transition_time, same.reason, same.observed_generation) == (then, "StillFine", 2)
    assert (kept, kept.status) == (other, "Unknown")
    assert with_condition(conditions, "Ready", False, "Down", "", 2)[0].last_transition_time > then


def test_a_malformed_selector_matches_nothing():
    assert LabelSelector().matches({})
    assert not LabelSelector(match_expressions=(LabelRequirement(key="a", operator="NotIn"),)).matches({})


def test_a_selector_takes_the_namespace_of_its_policy():
    assert effective(policy()).resource_selectors[0].namespace == "default"
    assert effective(policy(kind="ClusterPropagationPolicy")).resource_selectors[0].namespace == ""


def test_selecting_a_service_import_forces_dependencies():
    assert effective(policy(resourceSelectors=[WEB, SERVICE_IMPORT], propagateDeps=False)).propagate_deps
    assert not effective(policy()).propagate_deps


@pytest.mark.parametrize(("given", "preference"), [({}, "Weighted"), ({"replicaSchedulingType": "Duplicated"}, "")])
def test_only_divided_replicas_are_weighted_by_default(given, preference):
    scheduling = effective(placed(replicaScheduling=given)).placement.replica_scheduling
    assert scheduling.replica_division_preference == preference


def test_a_bare_spread_constraint_means_at_least_one_cluster():
    constraints = effective(spread({"minGroups": 0}, {"spreadByLabel": "tier"})).placement.spread_constraints
    assert [(c.spread_by_field, c.min_groups, c.max_groups) for c in constraints] == [("cluster", 1, 0), ("", 1, 0)]


@pytest.mark.parametrize(("mode", "seconds"), [("Gracefully", 600), ("Graciously", 600), ("Never", None)])
def test_only_a_graceful_purge_gets_a_grace_period(mode, seconds):
    assert effective(failing_over(purgeMode=mode)).failover.application.grace_period_seconds == seconds


def test_resource_models_are_sorted_and_stretched():
    spec = effective_cluster_spec(parse(graded((1, 2, 4), (0, 1, 2)), Cluster).spec)
    assert [(m.grade, m.ranges[0].min, m.ranges[0].max) for m in spec.resource_models] == [
        (0, "0", 2),
        (1, 2, UNBOUNDED),
    ]


def test_a_lone_zone_moves_into_zones_and_default_models_stay():
    spec = ClusterSpec(sync_mode="Push", zone="a", resource_models=DEFAULT_RESOURCE_MODELS)
    assert effective_cluster_spec(spec) == replace(spec, zone="", zones=("a",))
