# For `promtool test rules`: which alerts fire when one node of three is hot, and another is down.
rule_files:
  - alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'ringway_node_requests_total{pool="p", node="a"}', values: "0+600000x30" }
      - { series: 'ringway_node_requests_total{pool="p", node="b"}', values: "0+60000x30" }
      - { series: 'ringway_node_requests_total{pool="p", node="c"}', values: "0+60000x30" }
      - { series: 'ringway_node_up{pool="p", node="a"}', values: "1x30" }
      - { series: 'ringway_node_up{pool="p", node="b"}', values: "1x20 0x10" }
      - { series: 'ringway_node_replicas{pool="p", node="a"}', values: "0x30" }
      - { series: 'ringway_node_replicas{pool="p", node="c"}', values: "1x10 0x20" }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - { labels: '{alertname="RingwayNodeHot", node="a"}', value: 1 }
          - { labels: '{alertname="RingwayNodeDown", node="b"}', value: 1 }
          - { labels: '{alertname="RingwayNodeLostReplicas", node="c"}', value: 1 }
