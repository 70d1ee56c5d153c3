# As near to mcpfence.yaml as kvlar's language goes: it has no limits and no ordering of numbers.
name: bench
description: The benchmark's policy
version: "1.0"
rules:
  - id: secrets
    description: Credential files are off limits
    match_on:
      conditions: [{field: path, operator: contains, value: /.ssh/}]
    effect: {type: deny, reason: secrets}
  - id: no-delete
    description: Nothing is deleted
    match_on: {resources: [delete_file]}
    effect: {type: deny, reason: no deleting}
  - id: read
    description: Files may be read
    match_on:
      resources: [read_file]
      conditions: [{field: encoding, operator: in, value: [utf-8, base64]}]
    effect: {type: allow}
