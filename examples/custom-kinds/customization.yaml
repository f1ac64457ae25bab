# Adds what the CRD cannot say: the memory that a shard needs, and the Secret that must travel with a Cache.
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: caches
spec:
  target: {apiVersion: example.com/v1, kind: Cache}
  customizations:
    replicaResource:
      luaScript: |
        function GetReplicas(cache)
          return cache.spec.shards, {resourceRequest = {memory = cache.spec.memory}}
        end
    dependencyInterpretation:
      luaScript: |
        function GetDependencies(cache)
          if cache.spec.passwordSecret then
            return {{apiVersion = "v1", kind = "Secret", name = cache.spec.passwordSecret}}
          end
        end
