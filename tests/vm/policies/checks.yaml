version: "1"
default: allow
tools:
  forbidden: {action: deny}
  per_user:
    limits: [{counter: per-user, window: day, max: 30, scope: grant}]
  per_session:
    rate_limit: {max: 30, window: day}
  open:
    deny_if:
      - conditions: [{path: args.path, op: path_under, value: ["/**/.ssh"]}]
