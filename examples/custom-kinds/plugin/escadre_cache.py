"""The rules of ../customization.yaml, as a plug-in."""

from collections.abc import Iterator

from escadre.plugin import Dependency, Interpreter, Object, Replicas


class Cache(Interpreter):
    def replicas(self, template: Object) -> Replicas:
        spec = template["spec"]
        return Replicas(spec["shards"], requests={"memory": spec["memory"]} if "memory" in spec else {})

    def dependencies(self, template: Object) -> Iterator[Dependency]:
        if secret := template["spec"].get("passwordSecret"):
            yield Dependency("v1", "Secret", secret)
