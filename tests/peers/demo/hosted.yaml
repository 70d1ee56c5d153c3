version: "1"
default: deny
match: { server: ["url:mcp.vendor.test"] }
tools:
  "list_*": {}
