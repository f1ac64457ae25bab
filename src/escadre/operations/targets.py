"""From `deploy/web`, as a user types it, to an object."""

from escadre.api.binding import CLUSTER_RESOURCE_BINDINGS, RESOURCE_BINDINGS, Binding
from escadre.api.meta import parse
from escadre.api.names import binding_names
from escadre.dialects.objects import Key, Ref, Resource
from escadre.errors import EscadreError
from escadre.kube.client import Client
from escadre.planning.bindings import own_template


async def resolve(client: Client, target: str, namespace: str) -> tuple[Resource, Ref]:
    kind, _, name = target.partition("/")
    if not (kind and name):
        raise EscadreError(f"{target!r} is not KIND/NAME, as in deploy/web.")
    resource = (await client.discovery.refresh()).lookup(kind)
    if resource is None:
        raise EscadreError(f"{client.endpoint.server} has no kind called {kind}. `kubectl api-resources` lists them.")
    return resource, Ref(resource.api_version, resource.kind, namespace if resource.namespaced else "", name)


async def find_binding(hub: Client, template: Ref) -> Binding | None:
    resource = RESOURCE_BINDINGS if template.namespace else CLUSTER_RESOURCE_BINDINGS
    for name in binding_names(template):
        found = await hub.find(resource, Key(template.namespace, name))
        if found and own_template(binding := parse(found, Binding)) == template.identity:
            return binding
    return None


async def require_binding(hub: Client, template: Ref) -> Binding:
    if binding := await find_binding(hub, template):
        return binding
    target = f"{template.kind.lower()}/{template.name}" + (f" -n {template.namespace}" if template.namespace else "")
    raise EscadreError(f"{template} is not propagated. `escadre why {target}` says why.")
