// The tools, resources and prompts that the official conformance suite asks a server for.
import { setTimeout as pause } from "node:timers/promises";
import { ResourceTemplate } from "@modelcontextprotocol/sdk/server/mcp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

const data = Buffer.from("some bytes").toString("base64");
const text = (/** @type {string} */ text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data };
const embedded = {
  type: "resource",
  resource: { uri: "test://embedded", mimeType: "text/plain", text: "inside" },
};

/** @param {import("@modelcontextprotocol/sdk/server/mcp.js").McpServer} mcp */
export function addConformanceFeatures(mcp) {
  const { server } = mcp;
  server.registerCapabilities({ logging: {}, completions: {}, resources: { subscribe: true } });
  for (const schema of [
    types.SetLevelRequestSchema,
    types.SubscribeRequestSchema,
    types.UnsubscribeRequestSchema,
  ]) {
    server.setRequestHandler(schema, () => ({}));
  }
  server.setRequestHandler(types.CompleteRequestSchema, () => ({ completion: { values: [] } }));
  addTools(mcp);
  addResources(mcp);
  addPrompts(mcp);
  return mcp;
}

/** @param {import("@modelcontextprotocol/sdk/server/mcp.js").McpServer} mcp */
function addTools(mcp) {
  const tool = (/** @type {string} */ name, /** @type {Function} */ run) =>
    mcp.registerTool(`test_${name}`, { description: name }, async (extra) => ({
      content: await run(extra),
    }));
  const thrice = (/** @type {Function} */ notification) => async (extra) => {
    for (const step of [0, 50, 100]) await extra.sendNotification(notification(step, extra));
    await pause(50);
    return [text("done")];
  };
  const ask = (method, params, schema) => async (extra) => [
    text(JSON.stringify(await extra.sendRequest({ method, params }, schema))),
  ];
  tool("simple_text", () => [text("text")]);
  tool("image_content", () => [image]);
  tool("audio_content", () => [{ type: "audio", mimeType: "audio/wav", data }]);
  tool("embedded_resource", () => [embedded]);
  tool("multiple_content_types", () => [text("text"), image, embedded]);
  tool("error_handling", () => Promise.reject(new Error("on purpose")));
  tool(
    "tool_with_logging",
    thrice((step) => ({ method: "notifications/message", params: { level: "info", data: step } })),
  );
  tool(
    "tool_with_progress",
    thrice((progress, extra) => ({
      method: "notifications/progress",
      params: { progressToken: extra._meta?.progressToken ?? 0, progress, total: 100 },
    })),
  );
  const messages = [{ role: "user", content: text("hello") }];
  tool(
    "sampling",
    ask("sampling/createMessage", { messages, maxTokens: 9 }, types.CreateMessageResultSchema),
  );
  const requestedSchema = { type: "object", properties: { username: { type: "string" } } };
  tool(
    "elicitation",
    ask("elicitation/create", { message: "who?", requestedSchema }, types.ElicitResultSchema),
  );
  tool("reconnection", async (extra) => {
    extra.closeSSEStream?.();
    await pause(100);
    return [text("resumed")];
  });
}

/** @param {import("@modelcontextprotocol/sdk/server/mcp.js").McpServer} mcp */
function addResources(mcp) {
  const resource = (/** @type {string} */ name, address, /** @type {Function} */ content) =>
    mcp.registerResource(name, address, { description: name }, (uri) => ({
      contents: [{ uri: uri.href, mimeType: "text/plain", ...content(uri) }],
    }));
  resource("text", "test://static-text", () => ({ text: "text" }));
  resource("binary", "test://static-binary", () => ({ blob: data }));
  resource("template", new ResourceTemplate("test://template/{id}/data", {}), (uri) => ({
    text: uri.href,
  }));
}

/** @param {import("@modelcontextprotocol/sdk/server/mcp.js").McpServer} mcp */
function addPrompts(mcp) {
  const prompt = (/** @type {string} */ name, /** @type {Function} */ content, argsSchema) =>
    mcp.registerPrompt(`test_${name}`, { description: name, argsSchema }, (args) => ({
      messages: [{ role: "user", content: content(args) }],
    }));
  prompt("simple_prompt", () => text("text"));
  prompt("prompt_with_arguments", (args) => text(JSON.stringify(args)), {
    arg1: z.string(),
    arg2: z.string(),
  });
  prompt("prompt_with_embedded_resource", () => embedded);
  prompt("prompt_with_image", () => image);
}
