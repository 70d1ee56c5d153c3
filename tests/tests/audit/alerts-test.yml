# For `promtool test rules`: a healthy host raises nothing, and a sick one raises every alert.
rule_files: [../../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mcpfence", instance="well"}', values: 1x20}
      - {series: 'up{job="mcpfence", instance="sick"}', values: 0x20}
      - {series: 'mcpfence_start_time_seconds{instance="well"}', values: 5x20}
      - {series: 'mcpfence_start_time_seconds{instance="sick"}', values: 5+60x20}
      - {series: 'mcpfence_audit_lost_records_total{instance="well"}', values: 7x20}
      - {series: 'mcpfence_audit_lost_records_total{instance="sick"}', values: 0+1x20}
      - {series: 'mcpfence_audit_max_size_bytes{instance="well"}', values: 100x20}
      - {series: 'mcpfence_audit_max_size_bytes{instance="sick"}', values: 100x20}
      - {series: 'mcpfence_audit_size_bytes{instance="well"}', values: 80x20}
      - {series: 'mcpfence_audit_size_bytes{instance="sick"}', values: 10x20}
      - {series: 'mcpfence_audit_disk_free_bytes{instance="well"}', values: 50x20}
      - {series: 'mcpfence_audit_disk_free_bytes{instance="sick"}', values: 50x20}
      - {series: 'mcpfence_misses_total{instance="well"}', values: 3x20}
      - {series: 'mcpfence_misses_total{instance="sick"}', values: 0+1x20}
      - {series: 'mcpfence_policy_stale{instance="well"}', values: 0x20}
      - {series: 'mcpfence_policy_stale{instance="sick"}', values: 1x20}
      - {series: 'mcpfence_holds_open{instance="well"}', values: 1x20}
      - {series: 'mcpfence_holds_open{instance="sick"}', values: 1x20}
      - {series: 'mcpfence_hold_seconds_count{instance="well"}', values: 0+9x20}
      - {series: 'mcpfence_hold_seconds_count{instance="sick"}', values: 4x20}
      - {series: 'mcpfence_fleet_up{instance="well"}', values: 1x20}
      - {series: 'mcpfence_fleet_up{instance="sick"}', values: 0x20}
      - {series: 'mcpfence_tools_changed{instance="well"}', values: 0x20}
      - {series: 'mcpfence_tools_changed{instance="sick"}', values: 1x20}
      - {series: 'mcpfence_calls_total{instance="well", verdict="deny"}', values: 0+5x20}
      - {series: 'mcpfence_calls_total{instance="sick", verdict="deny"}', values: 0+600x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="sick"}', value: 10}
