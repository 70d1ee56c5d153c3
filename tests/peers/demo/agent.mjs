// An ordinary MCP client, which knows nothing of mcpfence.
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const path = resolve("notes.txt");
writeFileSync(path, "Ship on Friday.");

const client = new Client({ name: "demo", version: "1" });
const args = [resolve("node_modules/.bin/mcp-server-filesystem"), resolve(".")];
await client.connect(
  new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }),
);

/**
 * @param {string} name
 * @param {Record<string, string>} input
 * @returns {Promise<boolean>} whether the call succeeded
 */
async function call(name, input) {
  const result = await client.callTool({ name, arguments: input });
  console.log(`${name.padEnd(14)} -> ${result.content[0].text}`);
  return !result.isError;
}

const read = await call("read_text_file", { path });
const wrote = await call("write_file", { path, content: "Overwritten." });
const readAgain = await call("read_text_file", { path });
await client.close();

console.log(`notes.txt now says: ${readFileSync(path)}`);
process.exitCode = read && !wrote && !readAgain ? 0 : 1;
