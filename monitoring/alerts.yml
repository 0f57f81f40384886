# Prometheus alert rules for `ringway proxy`. Name this file under `rule_files`.
groups:
  - name: ringway
    rules:
      - alert: RingwayNodeDown
        expr: ringway_node_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The keys of node {{ $labels.node }} are failing."
      - alert: RingwayRequestsFailing
        expr: rate(ringway_failed_requests_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Clients are getting errors from failed nodes."
      - alert: RingwayNodeSlow
        expr: histogram_quantile(0.99, sum by (pool, node, le) (rate(ringway_request_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One request in a hundred to node {{ $labels.node }} takes over 50 ms. See the slow requests in `ringway top`."
      - alert: RingwayNodeHot
        expr: sum by (pool, node) (rate(ringway_node_requests_total[5m])) > on (pool) group_left 2 * avg by (pool) (sum by (pool, node) (rate(ringway_node_requests_total[5m]))) + 100
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.node }} has over twice the mean load. See the hot keys in `ringway top`."
      - alert: RingwayBuffersNearlyFull
        expr: ringway_buffer_bytes / ringway_buffer_limit_bytes > 0.8
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The proxy will soon close the clients that hold the most. Have them read their replies, or raise --max-memory."
      - alert: RingwayClientsTurnedAway
        expr: increase(ringway_clients_refused_total[10m]) + increase(ringway_clients_evicted_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Clients were refused at their limit, or closed for the memory that they held."
      - alert: RingwayNodeLostReplicas
        expr: ringway_node_replicas == 0 and max_over_time(ringway_node_replicas[1d]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.node }} has no replica, so it could not fail over."
      - alert: RingwayFewSentinels
        expr: ringway_node_sentinels < 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The proxy might miss a failover of node {{ $labels.node }}."
      - alert: RingwayNodeFailedOver
        expr: increase(ringway_node_failovers_total[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: "Node {{ $labels.node }} has a new primary."
      - alert: RingwayRecordDown
        expr: ringway_record_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The proxy has lost etcd, or the pool's record has gone backwards."
      - alert: RingwayEpochsDiffer
        expr: max by (pool) (ringway_epoch) != min by (pool) (ringway_epoch)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A proxy has missed a commit."
      - alert: RingwayMoveHolding
        expr: ringway_reshard_phase{phase="holding"} == 1
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: "Requests for moving keys are held or failing."
      - alert: RingwayMoveUnfinished
        expr: ringway_reshard_phase{phase="idle"} == 0 and on (instance, pool) ringway_reshard_copier_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A move was left unfinished. Run `ringway reshard` again, or abort it."
      - alert: RingwayReloadRefused
        expr: increase(ringway_reloads_total{outcome="refused"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A changed file is not in force. The proxy's log says why."
