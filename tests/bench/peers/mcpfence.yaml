# Every measured call passes three conditions and is charged to a sliding window.
version: "1"
default: deny
hide: ["admin_*"]
all_tools:
  deny_if:
    - name: secrets
      conditions:
        - {path: args.path, op: regex, value: '(^|/)\.(ssh|aws|gnupg|env)(/|$)', optional: true}
  limits: [{counter: calls, window: minute, max: 100000000, scope: grant}]
tools:
  read_file:
    require:
      - conditions:
          - {path: args.encoding, op: in, value: [utf-8, base64]}
          - {path: args.length, op: lte, value: 1000000000}
  "list_*": {}
  delete_file: {action: deny}
