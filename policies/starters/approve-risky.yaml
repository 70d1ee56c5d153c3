# A person approves each call that may run code, destroy data or move money, and each call
# to a tool that cannot be classified. Root can always approve.
version: "1"
description: Risky tools need approval
default: allow
# approvers: [security]
all_tools:
  approval_if:
    - name: risky
      conditions:
        - {path: tool.risk, op: not_in, value: [read, write]}
      on_deny: This tool needs a person's approval.
