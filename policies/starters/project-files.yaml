# Confines the reference filesystem server to the git repository that it was started in.
version: "1"
description: The filesystem server stays in the project
match:
  server: ["npm:@modelcontextprotocol/server-filesystem"]
default: allow
all_tools:
  require:
    - name: inside
      conditions:
        - path: &paths [args.path, "args.paths[]", args.source, args.destination]
          op: path_under
          value: ["${project}"]
          optional: true
      on_deny: Give the full path of a file in this project.
  deny_if:
    - name: dotenv
      conditions:
        - {path: *paths, op: path_under, value: ["/**/.env", "/**/.env.*"], optional: true}
      on_deny: That file holds credentials.
    # Git and editors run what these folders tell them to.
    - name: hooks
      conditions:
        - {path: tool.risk, op: neq, value: read}
        - {path: *paths, op: path_under, value: ["/**/.git", "/**/.husky", "/**/.vscode", "/**/.cursor", "/**/.claude", "/**/.mcp.json"]}
      on_deny: Tool and git settings are not yours to change.
