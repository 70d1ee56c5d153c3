// One agent that calls TOOL on a stdio server, and then prints what `outbound` at URL answers.
// Usage: two-transports.mjs TOOL URL COMMAND...
import { spawn } from "node:child_process";
import { once } from "node:events";

const [tool, url, program, ...args] = process.argv.slice(2);
const call = (/** @type {string} */ name) =>
  JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name } });

const server = spawn(program, args);
server.stdin.write(`${call(tool)}\n`);
await once(server.stdout, "data");
const headers = { Accept: "application/json, text/event-stream" };
console.log(await (await fetch(url, { method: "POST", headers, body: call("outbound") })).text());
server.stdin.end();
