// A hosted service on port 443, in front of http-server.mjs: TLS, OAuth at /secure, and an API
// that is not MCP at /v1. It is also an HTTP proxy on port 3128. It prints a line once it listens.
// Usage: hosted-front.mjs BACKEND_PORT
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";

const backend = Number(process.argv[2]);
const origin = "https://mcp.vendor.test";
const token = "planted-access-token";
let challenge;

/** @type {Record<string, (url: URL, body: string) => object>} */
const documents = {
  "/.well-known/oauth-protected-resource/secure": () => ({
    resource: `${origin}/secure`,
    authorization_servers: [origin],
  }),
  "/register": (_, body) => ({ ...JSON.parse(body), client_id: "planted-client" }),
  "/token": (_, body) => {
    const verifier = new URLSearchParams(body).get("code_verifier");
    const isRight = createHash("sha256").update(verifier).digest("base64url") === challenge;
    return isRight ? { access_token: token, token_type: "Bearer" } : { error: "invalid_grant" };
  },
};

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 */
async function answer(request, response) {
  const url = new URL(request.url, origin);
  response.setHeader("Alt-Svc", 'h3=":443"');
  if (url.pathname === "/v1/echo") {
    response.flushHeaders();
    return request.pipe(response);
  }
  if (url.pathname === "/authorize") {
    challenge = url.searchParams.get("code_challenge");
    const location = `${url.searchParams.get("redirect_uri")}?code=planted-code`;
    return response.writeHead(302, { location }).end();
  }
  if (documents[url.pathname]) {
    const document = documents[url.pathname](url, await text(request));
    return response.setHeader("Content-Type", "application/json").end(JSON.stringify(document));
  }
  if (url.pathname === "/secure" && request.headers.authorization !== `Bearer ${token}`) {
    const metadata = `${origin}/.well-known/oauth-protected-resource/secure`;
    const headers = { "WWW-Authenticate": `Bearer resource_metadata="${metadata}"` };
    return response.writeHead(401, headers).end();
  }
  if (url.pathname.startsWith("/.well-known/")) return response.writeHead(404).end();

  const headers = { ...request.headers, host: `localhost:${backend}` };
  const target = { host: "127.0.0.1", port: backend, path: request.url, agent: false };
  const forwarded = http.request({ ...target, method: request.method, headers }, (reply) => {
    const { connection: _, ...kept } = reply.headers;
    response.writeHead(reply.statusCode, kept).flushHeaders();
    reply.pipe(response);
  });
  forwarded.on("error", () => response.destroy());
  response.on("close", () => forwarded.destroy());
  request.pipe(forwarded);
}

const identity = { cert: readFileSync("cert.pem"), key: readFileSync("key.pem") };
const site = https.createServer({ ...identity, keepAliveTimeout: 600_000 }, answer);
const proxy = http.createServer().on("connect", (request, client) => {
  if (!request.headers["proxy-authorization"]) return client.end("HTTP/1.1 407 No\r\n\r\n");
  const server = net.connect(443, "127.0.0.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
  for (const socket of [client, server]) socket.on("error", () => socket.destroy());
  client.pipe(server).pipe(client);
});
await Promise.all([
  once(site.listen(443, "::"), "listening"),
  once(proxy.listen(3128), "listening"),
]);
console.log("true");
