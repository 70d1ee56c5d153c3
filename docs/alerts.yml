# Example Prometheus rules for mcpfence. They expect the scrape job to be named "mcpfence".
groups:
  - name: mcpfence
    rules:
      - alert: McpfenceDown
        expr: up{job="mcpfence"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New MCP servers start ungoverned.
      - alert: McpfenceRestarting
        expr: changes(mcpfence_start_time_seconds[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The daemon keeps restarting. See `journalctl -u mcpfence`.
      - alert: McpfenceAuditFailing
        expr: mcpfence_audit_failing == 1 or increase(mcpfence_audit_lost_records_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls are being denied or go unrecorded, because the trail cannot be written.
      - alert: McpfenceDiskTooSmall
        expr: mcpfence_audit_disk_free_bytes < mcpfence_audit_max_size_bytes - mcpfence_audit_size_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk will be full before the trail reaches its cap.
      - alert: McpfenceMissedTraffic
        expr: increase(mcpfence_misses_total[10m]) > 0 or increase(mcpfence_kernel_losses_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: MCP traffic went ungoverned. See `mcpfence audit --kind miss`.
      - alert: McpfencePolicyStale
        expr: mcpfence_policy_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy on disk does not load, and an older one is in force.
      - alert: McpfenceStateDamaged
        expr: mcpfence_state_damaged_files > 0
        labels: {severity: warning}
        annotations:
          summary: Pins, counts or approvals may be lost. See `mcpfence status`.
      - alert: McpfenceProcessHeld
        expr: mcpfence_holds_open > 0 unless increase(mcpfence_hold_seconds_count[2m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process has been held for minutes. `mcpfence off` releases it.
      - alert: McpfenceFleetStoreDown
        expr: mcpfence_fleet_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tools with a fleet limit are being denied.
      - alert: McpfenceBundleStale
        expr: mcpfence_bundle_stale == 1 or mcpfence_bundle_expiry_time_seconds < time() + 3 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The published policy bundle does not load, or the one in force has under three days left.
      - alert: McpfenceDecisionRefused
        expr: increase(mcpfence_fleet_refused_decisions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A decision in the fleet store was not followed, and may be forged. See `journalctl -u mcpfence`.
      - alert: McpfenceToolChanged
        expr: mcpfence_tools_changed > 0
        labels: {severity: warning}
        annotations:
          summary: A server changed a tool's definition. See `mcpfence tools`.
      - alert: McpfenceManyDenials
        expr: rate(mcpfence_calls_total{verdict="deny"}[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An agent may be looping. See `mcpfence audit stats --since 15m --verdict deny`.
