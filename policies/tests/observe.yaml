# A file in observe mode is tested for what it would do.
policy: ../starters/observe.yaml
tests:
  - {tool: read_file, expect: allow}
  - {tool: write_file, expect: allow}
  - {tool: drop_table, expect: pending, rule: high-risk}
  - {name: the class counts and not the name, tool: get_report, risk: execute, expect: pending}
