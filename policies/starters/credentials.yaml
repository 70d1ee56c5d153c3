# Keeps keys and tokens away from any tool that takes a path, on every server.
# It reads the text of the path, so it works for relative paths and remote files too.
# project-files.yaml also follows symbolic links.
version: "1"
description: No credential files
default: allow
all_tools:
  deny_if:
    - name: credential-file
      conditions:
        - path: [args.path, "args.paths[]", args.file, args.file_path, args.filename, args.source, args.destination]
          op: regex
          value: '(^|/)(\.env(\.[^/]+)?|\.ssh|\.aws|\.azure|\.kube|\.gnupg|\.netrc|\.npmrc|\.pypirc|\.git-credentials)(/|$)'
          optional: true
      on_deny: That file holds credentials. Ask the user for what you need from it.
