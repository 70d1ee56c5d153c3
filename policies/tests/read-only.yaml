policy: ../starters/read-only.yaml
defaults: {user: ci}
tests:
  - {tool: list_issues, expect: allow}
  - {tool: create_issue, expect: deny, rule: require/reads}
  - {name: a tool that cannot be classified, tool: frobnicate, expect: deny}
  - {name: a person may write, user: ada, tool: create_issue, expect: allow}
