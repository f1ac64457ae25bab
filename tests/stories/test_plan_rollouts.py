import pytest

from harness.manifests import config_map, deployment, named, policy, selectors, weighted
from harness.observing import field, images
from harness.planning import Planner, actions, diff
from harness.waiting import eventually

IMAGE = "spec.template.spec.containers[app].image"


def web(namespace, version, replicas=2):
    obj = deployment("web", namespace, replicas=replicas, image=f"app:{version}")
    obj["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": f"for-{version}"}}]
    return obj


@pytest.mark.slow
async def test_a_plan_shows_the_stages_and_what_deleting_the_policy_lets_through(fleet, namespace, tmp_path):
    planner, first = Planner(fleet, namespace, tmp_path), web(namespace, 1)
    stages = [{"name": "canary", "clusters": {"clusterNames": ["tokyo"]}}, {"name": "rest", "approval": "Manual"}]
    staging = named("escadre.io/v1alpha1", "RolloutPolicy", "web", namespace)
    staging["spec"] = {"resourceSelectors": selectors(first), "stages": stages}
    spread = policy("web", namespace, first, placement=weighted(paris=1, tokyo=1), propagateDeps=True)

    def phase():
        return field(fleet.hub, "rollouts.escadre.io", "web-deployment", namespace, "status", "phase")

    await planner.apply(staging, spread, config_map("for-1", namespace), config_map("for-2", namespace), first)
    await eventually(phase, equals="Complete")
    assert (await planner(web(namespace, 1, replicas=4)))["rollouts"] == []
    assert (
        f"Rollouts\n  * Deployment {namespace}/web: revision 2 goes in stages, by the RolloutPolicy web:\n"
        "      1. canary: tokyo\n      2. rest: paris  (after approval)\n"
    ) in (await planner.run(web(namespace, 2))).out

    await planner.apply(web(namespace, 2))
    await eventually(phase, equals="AwaitingApproval")
    scaled = await planner(web(namespace, 2, replicas=4))
    assert [each["outcome"] for each in scaled["rollouts"]] == ["stands"]
    assert actions(scaled) == {(cluster, "Deployment", "web"): "change" for cluster in ("paris", "tokyo")}
    assert diff(scaled, "paris", "web") == {"spec.replicas": (1, 2)}
    assert [each["outcome"] for each in (await planner(first))["rollouts"]] == ["unstaged"]

    lifted = await planner(staging, delete=True)
    assert [(each["outcome"], each["revision"]) for each in lifted["rollouts"]] == [("lifted", 2)]
    assert diff(lifted, "paris", "web")[IMAGE] == ("app:1", "app:2")
    assert actions(lifted) == {
        ("paris", "Deployment", "web"): "change",
        ("paris", "ConfigMap", "for-1"): "delete",
        ("tokyo", "ConfigMap", "for-1"): "delete",
    }
    await planner.kubectl("delete", staging)
    await eventually(lambda: images(fleet, "web", namespace), equals={"paris": "app:2", "tokyo": "app:2"})
    await eventually(lambda: fleet.holders("ConfigMap", "for-1", namespace), equals=set())
