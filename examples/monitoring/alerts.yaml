# Prometheus rules. Adjust the job label to your scrape configuration.
groups:
  - name: escadre
    rules:
      - alert: EscadreDown
        expr: absent(up{job="escadre"} == 1)
        for: 2m
        annotations: {summary: "No Escadre process answers. Workloads run on, but nothing is delivered or failed over."}
      - alert: EscadreClusterNotReady
        expr: max by (cluster) (escadre_cluster_ready) == 0
        for: 5m
        annotations: {summary: "{{ $labels.cluster }} is not Ready. `escadre clusters` says why."}
      - alert: EscadreEvictionsPaused
        expr: max(escadre_evictions_paused) == 1
        for: 1m
        annotations: {summary: "Most of the fleet looks unreachable. Check the hub's own network."}
      - alert: EscadreBacklog
        expr: max by (queue) (escadre_queue_age_seconds) > 120
        for: 10m
        annotations: {summary: "The queue {{ $labels.queue }} is behind. Check the load on the hub's API server."}
      - alert: EscadreSlowDelivery
        expr: histogram_quantile(0.9, sum by (le) (rate(escadre_delivery_seconds_bucket[10m]))) > 15
        for: 10m
        annotations: {summary: "Changes are slow to reach members."}
      - alert: EscadreWatchesFail
        expr: sum(rate(escadre_watch_errors_total{side="hub"}[5m])) > 0
        for: 10m
        annotations: {summary: "Watches of the hub keep failing. The log names the kind and the cause."}
      - alert: EscadreOrphans
        expr: max by (cluster) (escadre_orphaned_objects) > 0
        for: 30m
        annotations: {summary: "{{ $labels.cluster }} has objects whose Work is gone. See the OrphanedObject events."}
