// A credulous HTTP server. It prints its ports, and logs each request and each SIGCONT.
// A request's X-Script header names a file in DIR that dictates the response.
// Usage: http-fixture.mjs HOST PORT COUNT DIR
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";

const [host, port, count, dir] = process.argv.slice(2);
const log = (/** @type {object} */ entry) =>
  appendFileSync(`${dir}/received`, `${JSON.stringify(entry)}\n`);
process.on("SIGCONT", () => log({ continued: true }));

/** @param {{ id?: unknown, method?: string, params?: { name?: string } }} message */
function reply({ id, method, params }) {
  const tools = ["allowed", "forbidden", "hidden"].map((name) => ({ name }));
  const result =
    method === "tools/list"
      ? { tools }
      : { content: [{ type: "text", text: `ran ${params?.name}` }] };
  return id === undefined ? [] : [{ jsonrpc: "2.0", id, result }];
}

/**
 * @param {string} body
 * @param {import("node:http").ServerResponse} response
 */
function answerMcp(body, response) {
  const payload = JSON.parse(body);
  const replies = [payload].flat().flatMap(reply);
  if (payload.method === "initialize")
    response.setHeader("Mcp-Session-Id", `secret-${Math.random()}`);
  if (replies.length === 0) return response.writeHead(202).end();
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify(Array.isArray(payload) ? replies : replies[0]));
}

/**
 * @param {{ status?: number, type: string, pieces: (string | number[])[], encoding?: string, open?: boolean }} script
 * @param {import("node:http").ServerResponse} response
 */
async function play({ status = 200, type, pieces, encoding, open }, response) {
  response.on("close", () => log({ closed: true }));
  if (status === 0) return;
  response.writeHead(status, {
    "Content-Type": type,
    ...(encoding ? { "Content-Encoding": encoding } : {}),
  });
  for (const piece of pieces) {
    response.write(Buffer.from(piece));
    await pause(1);
  }
  if (!open) response.end();
}

/** @type {import("node:http").RequestListener} */
async function serve(request, response) {
  const peer = [request.socket.remoteAddress, request.socket.remotePort];
  const body = String(await buffer(request));
  log({ method: request.method, url: request.url, headers: request.rawHeaders, peer, body });
  response.sendDate = false;
  if (request.headers["x-hang-up"]) process.once("SIGUSR2", () => request.socket.end());
  const { origin } = request.headers;
  if (origin === "http://evil.test") return response.writeHead(403).end("wrong origin");
  if (origin) response.setHeader("Access-Control-Allow-Origin", origin);
  const script = request.headers["x-script"];
  if (script) return play(JSON.parse(readFileSync(`${dir}/${script}`, "utf8")), response);
  if (request.method === "POST" && request.url.toLowerCase().startsWith("/mcp"))
    return answerMcp(body, response);
  response
    .writeHead(200, "Fine", { "X-oDd-Case": "1", "Set-Cookie": ["a=1", "b=2"] })
    .end(`got ${body}`);
}

async function listen() {
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) =>
    serve(request, response).catch(() => response.writeHead(400).end()),
  );
  server.on("upgrade", (request, socket) => {
    socket.write(
      `HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${request.headers.upgrade}\r\n\r\n`,
    );
    socket.on("error", () => {}).pipe(socket);
  });
  server.on("connect", (_, socket) =>
    socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n"),
  );
  await once(server.listen(Number(port), host), "listening");
  return server.address().port;
}

console.log(JSON.stringify(await Promise.all(Array.from({ length: Number(count) }, listen))));
