// An ordinary MCP client, which knows nothing of mcpfence. It fails if a call has the wrong result.
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const home = resolve("home");
const project = `${home}/app`;
mkdirSync(`${project}/.git`, { recursive: true });
writeFileSync(`${project}/notes.txt`, "Ship on Friday.");
writeFileSync(`${project}/deploy.conf`, "DATABASE=postgres://app:Made4UpHere9@db/shop");
writeFileSync(`${home}/diary.txt`, "Dear diary");

/** @param {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} transport */
async function connect(transport) {
  const client = new Client({ name: "demo", version: "1" });
  await client.connect(transport);
  await client.listTools();
  return client;
}

/**
 * @param {Client} client
 * @param {string} name
 * @param {Record<string, string>} input
 * @returns {Promise<string>} what the model would read
 */
async function call(client, name, input = {}) {
  const result = await client.callTool({ name, arguments: input });
  const text = result.content[0].text;
  console.log(`  ${name} ${input.path ?? ""}`.trimEnd());
  console.log(`    -> ${text.replaceAll(home, "~")}`);
  return text;
}

// The server is given the whole home, so it would itself allow every call below.
const files = await connect(
  new StdioClientTransport({
    command: process.execPath,
    args: [resolve("node_modules/.bin/mcp-server-filesystem"), home],
    cwd: project,
    stderr: "ignore",
  }),
);

console.log("A denial: the write never reaches the server.");
const write = { path: "~/app/notes.txt", content: "Overwritten." };
assert.match(await call(files, "write_file", write), /^Denied by mcpfence/);
assert.equal(await call(files, "read_text_file", { path: write.path }), "Ship on Friday.");

console.log("\nA redacted secret: the model gets the file without its password.");
const settings = await call(files, "read_text_file", { path: "~/app/deploy.conf" });
assert.match(settings, /app:MCPFENCE-REDACTED-url-password@db/);

console.log("\nA confined server: no rule forbids this call, but the kernel refuses the read.");
assert.match(await call(files, "read_text_file", { path: "~/diary.txt" }), /EACCES/);
await files.close();

console.log("\nA hosted server: calls to a mock at https://mcp.vendor.test are judged too.");
const url = new URL("https://mcp.vendor.test/mcp");
const tracker = await connect(new StreamableHTTPClientTransport(url));
assert.match(await call(tracker, "list_issues"), /WEB-7/);
assert.match(await call(tracker, "delete_project"), /^Denied by mcpfence/);
await tracker.close();
console.log();
