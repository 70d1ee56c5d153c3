# Blocks nothing and changes nothing. It marks the calls that deserve a look, so that
# `mcpfence audit` shows what a stricter policy would have stopped.
version: "1"
description: Observe only
mode: observe
default: allow
all_tools:
  approval_if:
    - name: high-risk
      conditions:
        - {path: tool.risk, op: in, value: [execute, destructive, financial]}
      on_deny: This tool runs code, destroys data or moves money.
