// Signs in with the official TypeScript client, and prints what each tool named answers.
// Usage: oauth-client.mjs URL TOOL...
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, ...tools] = process.argv.slice(2);
/** @type {Record<string, any>} */
const saved = {};
const authProvider = {
  redirectUrl: "http://127.0.0.1:9/callback",
  clientMetadata: { redirect_uris: ["http://127.0.0.1:9/callback"] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => Object.assign(saved, { client }),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => Object.assign(saved, { tokens }),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => Object.assign(saved, { verifier }),
  /** @param {URL} page */
  async redirectToAuthorization(page) {
    const { headers } = await fetch(page, { redirect: "manual" });
    saved.code = new URL(headers.get("location")).searchParams.get("code");
  },
};

const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = new Client({ name: "oauth", version: "1" });
const first = transport();
await client.connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await first.finishAuth(saved.code);
await client.connect(transport());
for (const name of tools) console.log(JSON.stringify(await client.callTool({ name })));
await client.close();
