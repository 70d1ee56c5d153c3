# Confines the reference filesystem and git servers to the git repository that the agent works in.
version: "1"
description: The filesystem and git servers stay in the project
match:
  server: ["npm:@modelcontextprotocol/server-filesystem", "py:mcp-server-git"]
default: allow
all_tools:
  require:
    - name: inside
      conditions:
        - path: &paths [args.path, "args.paths[]", args.source, args.destination, args.repo_path]
          op: path_under
          value: ["${project}"]
          optional: true
      on_deny: Only files in this project may be used.
  deny_if:
    - name: dotenv
      conditions:
        - path: *paths
          op: path_under
          value: ["/**/*.env", "/**/.env.*", "/**/.envrc", "/**/*.key"]
          except: ["/**/.env.{example,sample,template,dist}"]
          optional: true
      on_deny: That file holds credentials.
    # Git, editors and agents run what these tell them to.
    - name: hooks
      conditions:
        - {path: tool.risk, op: neq, value: read}
        - path: *paths
          op: path_under
          value:
            - "${project}/**/.{git,githooks,husky,vscode,zed}"
            - "${project}/**/.{claude,codex,gemini,cursor,windsurf,continue,opencode,mcp.json}"
            - "${project}/**/opencode.{json,jsonc}"
      on_deny: Tool and git settings are not yours to change.
