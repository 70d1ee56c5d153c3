# Keeps keys and tokens away from any tool that takes a path, on every server.
# It reads the text of the path, so it works for remote files too.
# project-files.yaml also follows symbolic links.
version: "1"
description: No credential files
default: allow
all_tools:
  deny_if:
    - name: credential-file
      conditions:
        - path: &paths [args.path.**, args.paths.**, args.file.**, args.file_path, args.filepath, args.filename, args.source.**, args.destination.**]
          op: regex
          value: &credentials |
            (?xi) (^|[/:]) (
                [^/]*\.env | \.env\.[^/]+ | \.envrc
              | [^/]+\.key | [^/]*key\.pem | id_(rsa|ecdsa|ed25519)
              | \.(ssh|aws|azure|kube|gnupg|netrc|npmrc|pypirc|pgpass|git-credentials)
              | \.config/(.*/)?(gh|gcloud|github-copilot)
              | \.docker/(.*/)?config\.json
              | \.cargo/(.*/)?credentials(\.toml)?
              # Those of the agents themselves
              | \.claude\.json | \.credentials\.json | claude_desktop_config\.json | oauth_creds\.json
              | (\.codex|opencode)/(.*/)?auth\.json | \.mcp-auth
            ) (/|[\s"']*$)
          except: '\.env\.(example|sample|template|dist)$'
          optional: true
      on_deny: &ask That file holds credentials. Ask the user for what you need from it.
    # Some tools take each file's content here too.
    - name: credential-in-files
      conditions:
        - path: args.files.**
          op: regex
          value: *credentials
          except: '\.env\.(example|sample|template|dist)$|\n'
          optional: true
      on_deny: *ask
    # Under any other name, a string counts if it looks like a path.
    - name: credential-elsewhere
      conditions:
        # This server's paths are all named above. Its other strings are content and patterns.
        - {path: tool.id, op: regex, value: ".", except: "^npm:@modelcontextprotocol/server-filesystem/"}
        - path: args.**
          op: regex
          value: *credentials
          except: |
            (?x) \.env\.(example|sample|template|dist)$
              | \n | ^[^/~.].*\s      # prose
              | ^https?://            # a web page
              | ^[\w.-]+\.(env|key)$  # a name in code, such as process.env
          optional: true
      on_deny: *ask
    # An agent runs the hooks and servers that its settings name.
    - name: agent-settings
      conditions:
        - {path: tool.risk, op: neq, value: read}
        - path: *paths
          op: regex
          value: '(?i)(^|/)(\.(claude|codex|gemini|cursor|codeium|windsurf|continue|opencode|mcp\.json)|opencode\.jsonc?|\.config/(.*/)?(claude|opencode|goose))(/|$)'
          optional: true
      on_deny: An agent's settings are not yours to change.
