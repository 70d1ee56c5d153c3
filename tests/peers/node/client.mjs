// Drives the official TypeScript client for tests/src/sdk.rs.
// Usage: client.mjs 1|2 stdio COMMAND... | http URL | sse URL
import childProcess from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { createInterface } from "node:readline";

const [major, kind, target, ...args] = process.argv.slice(2);

// The SDK keeps the server's process to itself, and the tests want its exit status.
/** @type {Promise<number> | undefined} */
let serverExit;
const spawn = childProcess.spawn;
childProcess.spawn = (...spawnArgs) => {
  const server = spawn(...spawnArgs);
  serverExit = once(server, "exit").then(
    ([code, signal]) => code ?? 128 + constants.signals[signal],
  );
  return server;
};

/** @param {"index" | "stdio" | "streamableHttp" | "sse"} part */
function load(part) {
  if (major === "1") return import(`@modelcontextprotocol/sdk/client/${part}.js`);
  return import(`@modelcontextprotocol/client${part === "stdio" ? "/stdio" : ""}`);
}

async function makeTransport() {
  if (kind === "stdio") {
    const { StdioClientTransport } = await load("stdio");
    return new StdioClientTransport({ command: target, args, env: process.env });
  }
  if (kind === "sse") return new (await load("sse")).SSEClientTransport(new URL(target));
  return new (await load("streamableHttp")).StreamableHTTPClientTransport(new URL(target));
}

/** @param {object} answer */
function say(answer) {
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}

const { Client } = await load("index");
const options = major === "2" && kind !== "sse" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: `typescript-${major}`, version: "1" }, options);
const transport = await makeTransport();
let protocol;
const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  protocol = version;
  setProtocolVersion?.(version);
};
let changes = 0;
client.fallbackNotificationHandler = async ({ method }) => {
  if (method === "notifications/tools/list_changed") changes += 1;
};
await client.connect(transport);
say({ protocol: client.getNegotiatedProtocolVersion?.() ?? protocol });

/** @param {Record<string, any>} order */
async function obey(order) {
  if (order.list) return client.listTools();
  if (order.listen) return (await client.listen(order.listen)).honoredFilter;
  if (order.changes) return changes;
  const params = { name: order.tool, arguments: order.arguments };
  if (!order.task) return client.callTool(params);
  const { CreateTaskResultSchema } = await import("@modelcontextprotocol/sdk/types.js");
  return client.request({ method: "tools/call", params }, CreateTaskResultSchema, {
    task: order.task,
  });
}

for await (const line of createInterface({ input: process.stdin })) {
  await obey(JSON.parse(line)).then(
    (result) => say({ result }),
    (error) => say({ error: { message: String(error) } }),
  );
}
// The SDK gives a server two seconds to end, which a busy machine may not.
const delay = setTimeout;
globalThis.setTimeout = (action, milliseconds) => delay(action, milliseconds * 15);
await client.close();
say({ exit: await serverExit });
