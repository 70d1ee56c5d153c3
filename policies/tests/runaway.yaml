policy: ../starters/runaway.yaml
defaults: {tool: search}
tests:
  - {name: the 300th call in a minute, after: 299, expect: allow}
  - {name: the 301st, after: 300, expect: deny}
