version: "1"
default: allow
match: { server: ["npm:@modelcontextprotocol/server-filesystem"] }
tools:
  write_file: { action: deny, reason: This project is read-only. }
inspect: { results: redact }
confine: { read: ["${project}"], network: [] }
