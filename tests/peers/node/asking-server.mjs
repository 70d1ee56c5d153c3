// An official server whose one tool makes the request in its arguments, and says how that ended.
// Usage: asking-server.mjs stdio | http (then it prints its port, and serves /mcp and /sse)
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

/** @param {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} transport */
function serve(transport) {
  const server = new Server({ name: "asking", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({ tools: [] }));
  server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, { sendRequest }) => {
    const text = await sendRequest(params.arguments, types.ResultSchema).then(
      (result) => JSON.stringify(result),
      (error) => error.message,
    );
    return { content: [{ type: "text", text }] };
  });
  return server.connect(transport);
}

if (process.argv[2] === "stdio") {
  await serve(new StdioServerTransport());
} else {
  /** @type {StreamableHTTPServerTransport | SSEServerTransport} */
  let latest;
  const site = createServer(async (request, response) => {
    if (request.url === "/sse") {
      latest = new SSEServerTransport("/messages", response);
      return serve(latest);
    }
    if (request.url !== "/mcp") return latest.handlePostMessage(request, response);
    if (!request.headers["mcp-session-id"]) {
      latest = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
      await serve(latest);
    }
    return latest.handleRequest(request, response);
  });
  site.listen(0, "127.0.0.1", () => console.log(JSON.stringify([site.address().port])));
}
