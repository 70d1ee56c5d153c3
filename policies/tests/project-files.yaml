policy: ../starters/project-files.yaml
defaults:
  server: "npm:@modelcontextprotocol/server-filesystem"
  project: /src/app
  tool: read_text_file
  links: {/src/app/shortcut: /etc/passwd, /src/app/settings: /src/app/.env}
tests:
  - {args: {path: /src/app/main.rs}, expect: allow}
  - {tool: write_file, args: {path: /src/app/main.rs, content: ""}, expect: allow}
  - {tool: list_allowed_directories, expect: allow}
  - {args: {path: /etc/passwd}, expect: deny, rule: require/inside}
  - {name: a sibling with the same prefix, args: {path: /src/app-old/main.rs}, expect: deny}
  - {args: {path: /src/app/../other/main.rs}, expect: deny}
  - {name: a relative path, args: {path: main.rs}, expect: allow}
  - {name: started at home with the project as its folder, directory: /home/ada, folders: [/src/app], args: {path: .}, expect: allow}
  - {name: started with two folders, folders: [/src/app, /srv], args: {path: main.rs}, expect: deny}
  - {args: {path: .env.example}, expect: allow}
  - {name: an example that is a link, args: {path: .env.sample}, links: {/src/app/.env.sample: /src/app/.env}, expect: deny}
  - {tool: write_file, args: {path: .codex/config.toml}, expect: deny, rule: deny_if/hooks}
  - {name: a project below an agent's folder, project: /src/.claude/worktrees/a, tool: write_file, args: {path: a.rs}, expect: allow}
  - {name: another repository, server: "py:mcp-server-git", tool: git_log, args: {repo_path: /src/other}, expect: deny}
  - {name: a link out of the project, args: {path: /src/app/shortcut}, expect: deny, rule: require/inside}
  - {name: a link to .env, args: {path: /src/app/settings}, expect: deny, rule: deny_if/dotenv}
  - {name: git's settings can be read, args: {path: /src/app/.git/config}, expect: allow}
  - {tool: write_file, args: {path: /src/app/.git/hooks/pre-commit}, expect: deny, rule: deny_if/hooks}
  - {name: another server, server: "npm:other", args: {path: /etc/passwd}, expect: allow}
