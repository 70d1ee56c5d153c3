# For unattended accounts: only tools that are classified as reading may be called.
# The class is a guess. Once you know the tools, `mcpfence policy suggest` lists them by name.
version: "1"
description: CI accounts only read
match:
  user: [ci, gitlab-runner, jenkins, runner]
default: allow
all_tools:
  require:
    - name: reads
      conditions:
        - {path: tool.risk, op: eq, value: read}
      on_deny: This account may only read.
