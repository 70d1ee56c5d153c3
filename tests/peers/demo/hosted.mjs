// A mock of a hosted issue tracker: the official server, over TLS. It prints a line once it listens.
// Usage: hosted.mjs CERTIFICATE KEY
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const [cert, key] = process.argv.slice(2).map((file) => readFileSync(file));
const answers = { list_issues: "WEB-7: Login is slow", delete_project: "Deleted." };

const site = createServer({ cert, key }, async (request, response) => {
  if (request.method !== "POST") return response.writeHead(405).end();
  const server = new McpServer({ name: "tracker", version: "1" });
  for (const [name, text] of Object.entries(answers)) {
    server.registerTool(name, {}, () => ({ content: [{ type: "text", text }] }));
  }
  const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
site.listen(443, "127.0.0.1", () => console.log("listening"));
