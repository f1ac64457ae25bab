"""What `escadre plan --offline` decides, and how it says so."""

import base64
import random

import pytest
import yaml

from harness.manifests import config_map, deployment, on, policy, weighted

AGGREGATED = {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}}
WEB = deployment("web", "shop", replicas=3)


def cluster(name, pods=None, **status):
    if pods is not None:
        status["resourceSummary"] = {"allocatable": {"pods": pods}}
    metadata = {"name": name}
    return karmada("cluster", "Cluster", metadata, {"syncMode": "Push"}) | ({"status": status} if status else {})


def karmada(group, kind, metadata, spec):
    version = "v1alpha2" if group == "work" else "v1alpha1"
    return {"apiVersion": f"{group}.karmada.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def binding(name="web", uid="", **shares):
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name, "uid": uid}
    clusters = [{"name": key, "replicas": count} for key, count in shares.items()]
    spec = {"resource": resource, "replicas": sum(shares.values()), "clusters": clusters}
    return karmada("work", "ResourceBinding", {"name": f"{name}-deployment", "namespace": "shop"}, spec)


def override(*operations, clusters=(), kind="OverridePolicy"):
    rule = {"targetCluster": {"clusterNames": clusters}, "overriders": {"plaintext": operations}}
    return karmada("policy", kind, {"name": "tweak", "namespace": "shop"}, {"overrideRules": [rule]})


def needing(name, *sources):
    workload = deployment(name, "shop")
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = list(sources)
    return workload


def definition(scope="Namespaced", **version):
    spec = {
        "group": "example.com",
        "names": {"kind": "Cache", "plural": "caches"},
        "scope": scope,
        "versions": [{"name": "v1", "served": True, "storage": True, **version}],
    }
    metadata = {"name": "caches.example.com"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


def customization(**scripts):
    target = {"apiVersion": "example.com/v1", "kind": "Cache"}
    spec = {"target": target, "customizations": {key: {"luaScript": text} for key, text in scripts.items()}}
    return karmada("config", "ResourceInterpreterCustomization", {"name": "cache"}, spec)


FLEET = cluster("paris"), cluster("tokyo"), cluster("ohio")
CACHE = {"apiVersion": "example.com/v1", "kind": "Cache", "metadata": {"name": "hot"}, "spec": {"size": 3}}


def test_the_plan_names_the_winner_the_losers_and_why_a_cluster_is_left_out(plan):
    best = policy("best", "shop", WEB, placement=weighted(paris=2, tokyo=1), priority=5)
    run = plan(*FLEET, WEB, best, policy("low", "shop", WEB), policy("global", "", WEB, priority=9))
    web = run.of("web")
    assert (run.code, run.err, web["policy"], web["scheduled"], web["errors"]) == (0, "", "shop/best", True, [])
    assert [loser["policy"] for loser in web["otherPolicies"]] == ["shop/low", "global"]
    assert {name: sent["spec"]["replicas"] for name, sent in run.manifests("web").items()} == {"paris": 2, "tokyo": 1}
    [left] = web["leftOut"]
    assert (left["name"], left["rule"].split(".")[0]) == ("ohio", "placement")


def test_an_object_without_a_policy_is_a_warning(plan):
    run = plan(*FLEET, WEB)
    assert (run.code, run.of("web")["policy"], run.of("web")["scheduled"]) == (0, None, False)
    assert run.of("web")["warnings"] == ["no policy selects it, so it stays on the hub"]


def test_a_failed_placement_exits_1_and_keeps_what_runs(plan):
    run = plan(cluster("paris", 0), WEB, policy("web", "shop", WEB, placement=AGGREGATED), binding(paris=2))
    assert (run.code, run.of("web")["scheduled"], run.shares("web")) == (1, False, {"paris": 2})
    assert run.err.startswith("error: Deployment shop/web: cannot be placed")


def test_moves_and_removals_stand_out(plan):
    objects = *FLEET, WEB, policy("web", "shop", WEB, placement=on("paris")), binding(paris=1, tokyo=2)
    web = plan(*objects).of("web")
    assert [(each["previousReplicas"], each["replicas"]) for each in web["clusters"]] == [(1, 3)]
    assert {each["name"]: each["removed"] for each in web["leftOut"]} == {"ohio": False, "tokyo": True}
    text = plan(*objects, flags=()).out
    assert "+ paris  1 -> 3" in text
    assert "LOSES ITS COPY" in text
    assert text.endswith("Plan: 1 of 1 object sent to 1 cluster, 1 copy removed.\n")


def test_a_tie_hangs_on_the_uid_until_that_is_known(plan):
    objects = *FLEET, policy("web", "shop", WEB, placement=weighted(paris=1, tokyo=1))
    assert plan(*objects, WEB).of("web")["dependsOnUid"]
    assert not plan(*objects, deployment("web", "shop", replicas=4)).of("web")["dependsOnUid"]
    runs = [plan(*objects, WEB, binding(uid=uid)) for uid in "ab"]
    assert sorted(run.shares("web")["paris"] for run in runs) == [1, 2]
    assert not any(run.of("web")["dependsOnUid"] for run in runs)


def test_templates_do_not_share_the_same_free_capacity_and_priority_goes_first(plan):
    api, urgent = deployment("api", "shop", replicas=3), {"priorityClassSource": "KubePriorityClass"}
    urgent["priorityClassName"] = "system-cluster-critical"
    objects = cluster("paris", 4), api, WEB, policy("api", "shop", api, placement=AGGREGATED)
    run = plan(*objects, policy("web", "shop", WEB, placement=AGGREGATED))
    assert (run.shares("api"), run.shares("web"), run.code) == ({"paris": 3}, {}, 1)
    run = plan(*objects, policy("web", "shop", WEB, placement=AGGREGATED, schedulePriority=urgent))
    assert (run.shares("api"), run.shares("web")) == ({}, {"paris": 3})


def test_workload_affinity_holds_between_templates_whatever_their_order(plan):
    workloads = [deployment(name, "shop") for name in "abc"]
    for workload in workloads:
        workload["metadata"]["labels"] = {"ring": "one"}
    placement = {
        "workloadAffinity": {"antiAffinity": {"groupByLabelKey": "ring"}},
        "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}],
    }
    objects = [*FLEET, *workloads, policy("ring", "shop", *workloads, placement=placement)]
    run = plan(*objects)
    assert sorted(place for name in "abc" for place in run.shares(name)) == ["ohio", "paris", "tokyo"]
    for seed in range(3):
        assert plan(*random.Random(seed).sample(objects, len(objects))).out == run.out


def test_unknown_capacity_is_said_and_never_invented(plan):
    run = plan(cluster("paris"), cluster("tokyo", 9), WEB, policy("web", "shop", WEB, placement=AGGREGATED))
    assert run.shares("web") == {"tokyo": 3}
    assert "capacity, which is unknown for paris" in run.of("web")["warnings"][0]


def test_a_status_that_is_given_is_believed(plan):
    down = {
        "type": "Ready",
        "status": "False",
        "reason": "X",
        "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    }
    fleet = (
        cluster("paris"),
        cluster("tokyo", conditions=[down]),
        cluster("ohio", apiEnablements=[{"groupVersion": "v1"}]),
    )
    assert plan(*fleet, WEB, policy("web", "shop", WEB)).shares("web") == {"paris": 3}


def test_dependencies_follow_all_their_parents_and_missing_ones_are_named(plan):
    settings = {"configMapRef": {"name": "settings"}}
    web = needing("web", settings, {"secretRef": {"name": "gone"}}, {"secretRef": {"name": "extra", "optional": True}})
    api = needing("api", settings)
    run = plan(
        *(*FLEET, web, api, config_map("settings", "shop", a="1"), config_map("settings", "other")),
        policy("web", "shop", web, placement=on("paris"), propagateDeps=True),
        policy("api", "shop", api, placement=on("tokyo"), propagateDeps=True),
    )
    stranger, ours = (each for each in run.data["resources"] if each["kind"] == "ConfigMap")
    assert (run.code, stranger["clusters"], ours["warnings"]) == (0, [], [])
    assert [each["name"] for each in ours["clusters"]] == ["paris", "tokyo"]
    assert [parent["name"] for parent in ours["requiredBy"]] == ["api", "web"]
    found = {need["name"]: need["found"] for need in run.of("web")["dependencies"]}
    assert found == {"settings": True, "gone": False, "extra": False}
    assert run.of("web")["warnings"] == ["the dependency Secret gone is missing; it follows once it exists on the hub"]


def test_a_failing_override_stops_only_its_cluster(plan):
    broken = override({"path": "/spec/absent", "operator": "remove"}, clusters=["tokyo"])
    run = plan(*FLEET, WEB, policy("web", "shop", WEB), broken)
    assert (run.code, list(run.shares("web"))) == (1, ["ohio", "paris"])
    assert run.of("web")["errors"][0].startswith("tokyo: OverridePolicy shop/tweak")


def test_overrides_see_the_object_as_the_hub_has_it(plan):
    bare = deployment("web", "shop")
    del bare["spec"]["replicas"]
    bare["metadata"].pop("labels", None)
    tweak = override({"path": "/metadata/labels/tier", "operator": "add", "value": "gold"})
    sent = plan(cluster("paris"), bare, policy("web", "shop", bare), tweak).manifests("web")["paris"]
    assert (sent["spec"]["replicas"], sent["metadata"]["labels"]) == (1, {"tier": "gold"})


@pytest.mark.parametrize("flags", [("--manifests",), ("-o", "json"), ("-o", "yaml")])
def test_no_output_shows_a_secret(plan, flags):
    encoded = base64.b64encode(b"hunter2").decode()
    copy = {"kubectl.kubernetes.io/last-applied-configuration": f'{{"data":{{"a":"{encoded}"}}}}'}
    metadata = {"name": "login", "namespace": "shop", "annotations": copy}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": encoded}}
    secret |= {"stringData": {"plain": "hunter2"}, "elsewhere": "hunter2"}
    tweak = override({"path": "/data/added", "operator": "add", "value": encoded})
    run = plan(*FLEET, secret, policy("login", "shop", secret), tweak, flags=flags)
    assert run.code == 0
    assert all(word in run.out for word in ("plain", "added", "(hidden)"))
    assert not any(word in run.out + run.err for word in ("hunter2", encoded))


def test_a_namespace_reaches_every_cluster_without_a_policy(plan):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    assert list(plan(*FLEET, namespace).shares("shop")) == ["ohio", "paris", "tokyo"]


def test_suspension_and_autoscalers_show_for_their_cluster(plan):
    target = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    metadata = {"name": "web-scaler", "namespace": "shop"}
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": target}
    held = policy("web", "shop", WEB, suspension={"dispatchingOnClusters": {"clusterNames": ["ohio"]}})
    sent = plan(*FLEET, WEB, scaler, held, policy("scaler", "shop", scaler, placement=on("paris"))).of("web")[
        "clusters"
    ]
    assert [each["name"] for each in sent if each["suspended"]] == ["ohio"]
    assert [each["name"] for each in sent if "retain-replicas" in str(each["manifest"])] == ["paris"]


@pytest.mark.parametrize(
    ("spec", "code", "said"),
    [
        ({"dependentOverrides": ["absent"]}, 1, "waits for its dependentOverrides: add shop/absent"),
        ({"schedulerName": "volcano"}, 0, "waits for the scheduler volcano"),
    ],
)
def test_a_policy_that_waits_places_nothing(plan, spec, code, said):
    run = plan(*FLEET, WEB, policy("web", "shop", WEB, **spec))
    assert (run.code, run.shares("web"), run.of("web")["scheduled"]) == (code, {}, False)
    assert said in run.out


def test_a_lazy_policy_places_a_new_object_but_leaves_a_running_one(plan):
    objects = *FLEET, WEB, policy("web", "shop", WEB, placement=on("paris"), activationPreference="Lazy")
    assert plan(*objects).shares("web") == {"paris": 3}
    assert plan(*objects, binding(tokyo=3)).shares("web") == {"tokyo": 3}


def test_a_definition_gives_scope_and_replicas_and_arrives_first(plan):
    crd = definition("Cluster", subresources={"scale": {"specReplicasPath": ".spec.size"}})
    apis = [{"groupVersion": crd["apiVersion"], "resources": [{"name": "crds", "kind": crd["kind"]}]}]
    fleet = (cluster(name, apiEnablements=apis) for name in ("paris", "tokyo", "ohio"))
    run = plan(
        *(*fleet, CACHE, crd, policy("crd", "", crd, placement=on("paris", "tokyo"))),
        policy("hot", "", CACHE, placement=weighted(paris=2, tokyo=1, ohio=9)),
    )
    assert (run.of("hot")["namespace"], run.data["warnings"]) == ("", [])
    assert {name: sent["spec"]["size"] for name, sent in run.manifests("hot").items()} == {"paris": 2, "tokyo": 1}


def test_a_kind_without_its_definition_gets_a_stated_guess(plan):
    run = plan(*FLEET, CACHE)
    assert run.of("hot")["namespace"] == "default"
    assert "Cache is taken to be namespaced" in run.err


def test_lua_customizations_among_the_files_are_run(plan):
    scripts = customization(
        replicaResource="function GetReplicas(o) return o.spec.size, nil end",
        replicaRevision="function ReviseReplica(o, n) o.spec.size = n; return o end",
        dependencyInterpretation="""function GetDependencies(o)
            return {{apiVersion = "v1", kind = "ConfigMap", labelSelector = {matchLabels = {cache = o.metadata.name}}}}
        end""",
    )
    tuning = config_map("tuning", "default")
    tuning["metadata"]["labels"] = {"cache": "hot"}
    placed = policy("hot", "default", CACHE, placement=weighted(paris=2, tokyo=1), propagateDeps=True)
    run = plan(*FLEET, definition(), scripts, CACHE, tuning, placed)
    assert {name: sent["spec"]["size"] for name, sent in run.manifests("hot").items()} == {"paris": 2, "tokyo": 1}
    assert list(run.shares("tuning")) == ["paris", "tokyo"]


@pytest.mark.parametrize("script", ["function GetReplicas(o) error('no size') end", "function GetReplicas("])
def test_a_broken_script_fails_only_its_own_objects(plan, script):
    placed = policy("all", "", CACHE, WEB)
    run = plan(cluster("paris"), definition(), customization(replicaResource=script), CACHE, WEB, placed)
    assert (run.code, run.shares("hot"), run.shares("web")) == (1, {}, {"paris": 3})
    assert "InterpretReplica" in run.of("hot")["errors"][0]


def test_yaml_output_is_the_json_output_also_on_failure(plan):
    odd = config_map("odd", "shop", a="y", b="1e3", c="two\nlines")
    objects = *FLEET, odd, WEB, policy("odd", "shop", odd), policy("web", "shop", WEB, placement=on("nowhere"))
    run = plan(*objects, flags=("-o", "yaml"))
    assert (run.code, yaml.safe_load(run.out)) == (1, plan(*objects).data)


def test_text_from_files_cannot_steer_the_terminal(plan):
    run = plan(*FLEET, config_map("a\x1b[2J\n[bold]b", "shop"), flags=())
    assert run.out.startswith("ConfigMap shop/a\\x1b[2J\\n[bold]b ")
    assert "\x1b" not in run.out + run.err


def test_the_same_error_of_two_objects_counts_twice(plan):
    workloads = deployment("a", "shop"), deployment("b", "shop")
    run = plan(*FLEET, *workloads, policy("all", "shop", *workloads, placement=on("atlantis")), flags=())
    assert run.out.endswith(", 2 errors.\n")
