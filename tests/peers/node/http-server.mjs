// An official TypeScript server over HTTP. It prints its port, and logs each tool that it runs.
// A file named `changed` in DIR changes the tools' descriptions.
// Usage: http-server.mjs 1|2 HOST DIR
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { createServer } from "node:http";

const [major, host, dir] = process.argv.slice(2);

/**
 * @template {{ registerTool: Function }} T
 * @param {T} server
 */
function withTools(server) {
  for (const name of ["allowed", "forbidden", "hidden", "limited"]) {
    const description = existsSync(`${dir}/changed`) ? `changed ${name}` : name;
    server.registerTool(name, { description }, () => {
      appendFileSync(`${dir}/received`, `${JSON.stringify(name)}\n`);
      return { content: [{ type: "text", text: `ran ${name}` }] };
    });
  }
  return server;
}

/** Sessions at /mcp, which can be resumed, and the transport of 2024-11-05 at /sse. */
async function firstGeneration() {
  const load = (/** @type {string} */ part) => import(`@modelcontextprotocol/sdk/${part}.js`);
  const { McpServer } = await load("server/mcp");
  const { SSEServerTransport } = await load("server/sse");
  const { StreamableHTTPServerTransport } = await load("server/streamableHttp");
  const { InMemoryEventStore } = await load("examples/shared/inMemoryEventStore");
  const { addConformanceFeatures } = await import("./conformance-features.mjs");
  const transports = new Map();

  return async (request, response) => {
    const url = new URL(request.url, "http://localhost");
    const server = () => withTools(new McpServer({ name: "node-1", version: "1" }));
    if (url.pathname === "/sse") {
      const transport = new SSEServerTransport("/messages", response);
      transports.set(transport.sessionId, transport);
      return server().connect(transport);
    }
    const id = request.headers["mcp-session-id"] ?? url.searchParams.get("sessionId");
    if (id && !transports.has(id)) return response.writeHead(404).end();
    if (url.pathname === "/messages")
      return transports.get(id).handlePostMessage(request, response);
    if (id) return transports.get(id).handleRequest(request, response);
    if (!/^(localhost|127\.0\.0\.1|\[::1\]):/.test(request.headers.host))
      return response.writeHead(403).end();
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      eventStore: new InMemoryEventStore(),
      retryInterval: 100,
      onsessioninitialized: (/** @type {string} */ given) => transports.set(given, transport),
    });
    await (url.pathname === "/conformance" ? addConformanceFeatures(server()) : server()).connect(
      transport,
    );
    return transport.handleRequest(request, response);
  };
}

/** Protocol 2026-07-28, and older clients without sessions. */
async function secondGeneration() {
  const { McpServer, createMcpHandler } = await import("@modelcontextprotocol/server");
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  return toNodeHandler(
    createMcpHandler(() => withTools(new McpServer({ name: "node-2", version: "1" }))),
  );
}

const listener = createServer(await (major === "1" ? firstGeneration() : secondGeneration()));
listener.listen(0, host, () => console.log(JSON.stringify([listener.address().port])));
