policy: ../starters/approve-risky.yaml
tests:
  - {tool: list_issues, expect: allow}
  - {tool: create_issue, expect: allow}
  - {tool: run_command, expect: pending, rule: approval_if/risky}
  - {tool: delete_repository, expect: pending}
  - {tool: create_refund, expect: pending}
  - {name: a tool that cannot be classified, tool: frobnicate, expect: pending}
  - {name: the retry once it is approved, tool: run_command, approved: true, expect: allow}
