from harness import manifestworks
from harness.manifests import config_map, named
from harness.manifestworks import both_modes, cel, option, paths, states, strategy
from harness.waiting import eventually

site = manifestworks.site

RBAC = "rbac.authorization.k8s.io"
F1, F2 = paths(F1=".kind"), paths(F2=".kind")


def reporting(work):
    return {name for name, state in states(work).items() if state["values"]}


@both_modes
async def test_one_option_governs_many_resources(site):
    # A Role's name may hold nearly any character.
    literals = ["web-?", "web-[12]", "web-1+", "^web-1$"]
    names = ["deploy1", "1", "deploy10", "deploy2", "ab", "axb", "a-b-c", "ba", "cab", "a", "app.v1", "appxv1"]
    names += ["app.v1x", "App.v1", "web-1", ".hidden", "web", *literals]
    roles = [named(f"{RBAC}/v1", "Role", name, site.namespace) for name in names]
    expected = {
        "*1": {"deploy1", "1", "app.v1", "appxv1", "App.v1", "web-1"},
        "a*b*": {"ab", "axb", "a-b-c"},
        "app.v1": {"app.v1"},
        ".*": {".hidden"},
        "*a" * 2000 + "*b": set(),
        **{literal: {literal} for literal in literals},
    }
    for pattern, matched in expected.items():
        assert reporting(await site.deliver(*roles, options=[option(f"roles.{RBAC}", pattern, **F1)])) == matched


async def test_namespaces_take_wildcards_and_groups_and_resources_do_not(site):
    # More namespaces than get a watch of their own.
    teams = [f"{site.namespace}-team-{number}" for number in range(9)]
    manifests = [named("v1", "Namespace", team, "ignored") for team in teams]
    manifests += [config_map(f"in-{team}", team) for team in teams] + [config_map(site.name(), "default")]
    inside, scoped = {f"in-{team}" for team in teams}, set(teams)
    expected = {"*": inside | scoped | {site.name()}, "": scoped, f"{site.namespace}-team-*": inside, "ignored": set()}
    for pattern, matched in expected.items():
        options = [option(resource, namespace=pattern, **F1) for resource in ("configmaps", "namespaces")]
        assert reporting(await site.deliver(*manifests, options=options)) == matched
    options = [option("*", **F1), option("configmaps.*", **F1)]
    assert reporting(await site.deliver(*manifests, options=options)) == set()

    await site.deliver(*manifests, options=[option("configmaps", **paths(mark=".metadata.labels.mark"))])
    for team in teams:
        await site.member.patch("ConfigMap", f"in-{team}", team, {"metadata": {"labels": {"mark": "x"}}})

    async def marked():
        return reporting(await site.work())

    await eventually(marked, equals=inside, timeout=10)


@both_modes
async def test_many_options_govern_one_resource_each_setting_from_the_first_that_has_it(site):
    create_only, applying, read_only = map(strategy, ("CreateOnly", "ServerSideApply", "ReadOnly"))
    rows = [
        ([("*", F1), ("web", create_only)], "CreateOnly", {"F1"}, set()),
        ([("*", applying), ("web", read_only | F2)], "ServerSideApply", {"F2"}, set()),
        ([("web", F1), ("*", F2 | create_only)], "CreateOnly", {"F1"}, set()),
        ([("*", {"feedbackRules": []}), ("w*", F2)], "Update", {"F2"}, set()),
        ([("*", {"updateStrategy": {}}), ("web", create_only)], "Update", set(), set()),
        ([("other", F1 | create_only)], "Update", set(), set()),
        ([("*", {"conditionRules": []}), ("*b", cel(A="true")), ("web", cel(B="true") | F1)], "Update", {"F1"}, {"A"}),
    ]
    outcomes = {"CreateOnly": {"member"}, "ServerSideApply": {"member", "hub"}, "Update": {"hub"}}
    for listed, chosen, values, conditions in rows:
        await site.member.create(config_map("web", site.namespace, member="1"))
        options = [option("configmaps", name, **settings) for name, settings in listed]
        state = states(await site.deliver(config_map("web", site.namespace, hub="1"), options=options))["web"]
        assert (await site.get("ConfigMap", "web", "data")).keys() == outcomes[chosen], listed
        assert (state["values"].keys(), state.keys() & {"A", "B"}) == (values, conditions), listed
        await site.withdraw()
