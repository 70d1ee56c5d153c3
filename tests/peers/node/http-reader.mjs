// An HTTP server whose one tool reads a file, on Node's thread pool. Usage: http-reader.mjs PORT
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const port = Number(process.argv[2]);

createServer(async (request, response) => {
  const { id, params } = await json(request);
  const text = await readFile(params.arguments.path, "utf8").catch(String);
  const result = { content: [{ type: "text", text }] };
  response.setHeader("content-type", "application/json");
  response.end(`${JSON.stringify({ jsonrpc: "2.0", id, result })}\n`);
}).listen(port, "127.0.0.1", () => console.log(port));
