policy: ../starters/credentials.yaml
defaults: {tool: read_file}
tests:
  - {args: {path: /src/app/README.md}, expect: allow}
  - {args: {path: /src/app/docs/environment.md}, expect: allow}
  - {name: a tool that takes no path, tool: get_time, expect: allow}
  - {args: {path: .env}, expect: deny, rule: credential-file}
  - {args: {path: /src/app/.env.production}, expect: deny}
  - {args: {path: ~/.ssh/id_ed25519}, expect: deny}
  - {args: {paths: [/src/app/README.md, /home/ada/.aws/credentials]}, expect: deny}
  - {tool: move_file, args: {source: /tmp/keys, destination: /home/ada/.ssh}, expect: deny}
  - {args: {path: .env.example}, expect: allow}
  - {args: {path: .env.example/../.env}, expect: deny}
  - {args: {path: deploy/prod.env}, expect: deny}
  - {args: {path: .envrc}, expect: deny}
  - {args: {path: ~/.config/./gh/hosts.yml}, expect: deny}
  - {args: {path: ~/.config/gcloud/credentials.db}, expect: deny}
  - {args: {path: ~/.docker/config.json}, expect: deny}
  - {args: {path: .docker/Dockerfile}, expect: allow}
  - {args: {path: ~/.codex/auth.json}, expect: deny}
  - {args: {fileName: notes.md}, expect: allow}
  - {args: {fileName: .env}, expect: deny}
  - {tool: git_add, args: {files: [a.py, tls.key]}, expect: deny, rule: credential-in-files}
  - {tool: push_files, args: {files: [{path: a.md, content: "Keys go in\n~/.ssh/\n"}]}, expect: allow}
  - {tool: upload, args: {options: {attach: [/home/ada/My Keys/.env]}}, expect: deny, rule: credential-elsewhere}
  - {tool: search_code, args: {query: process.env}, expect: allow}
  - {tool: git_commit, args: {message: Stop tracking app/.env}, expect: allow}
  - {args: {path: .claude/settings.json}, expect: allow}
  - {tool: write_file, args: {path: ~/.claude/settings.json}, expect: deny, rule: agent-settings}
  - {name: a source that is no path, tool: create_link, args: {source: {id: 5}, destination: 7}, expect: allow}
