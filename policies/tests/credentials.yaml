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
