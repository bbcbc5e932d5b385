// Two OpenID providers, the company's and a vendor's, and the vendor's MCP server.
// Arguments: the gateway's URL, and the three ports.

import { generateKeyPairSync } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createRemoteJWKSet, jwtVerify } from "jose";
import Provider, { type ClientMetadata } from "oidc-provider";

const [gateway, companyPort, vendorPort, serverPort] = process.argv.slice(2);
// To a browser, `localhost` is another site than the gateway's 127.0.0.1.
const [vendor, server] = [vendorPort, serverPort].map((port) => `http://localhost:${port}`);
const FORM = `<!doctype html><link rel="icon" href="data:,"><form method="post">
  <label>Login <input name="login"></label><button>Allow</button></form>`;

const groups = (login: string) => (login === "ann" ? ["staff", "platform"] : ["staff"]);

function serve(port: string, handle: (request: IncomingMessage, response: ServerResponse) => Promise<unknown>) {
  createServer((request, response) => {
    handle(request, response).catch((error: unknown) => response.writeHead(500).end(String(error)));
  }).listen(Number(port), "127.0.0.1");
}

function provide(port: string, scope: string, clients: ClientMetadata[]) {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const provider = new Provider(`http://localhost:${port}`, {
    clients,
    jwks: { keys: [key] },
    scopes: ["openid", "offline_access", scope],
    claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
    // Cookies do not tell ports apart.
    cookies: { keys: [port], names: { session: `session-${port}` } },
    findAccount: (_, login) => ({
      accountId: login,
      claims: () => ({ sub: login, email: `${login}@example.com`, email_verified: true, groups: groups(login) }),
    }),
    extraTokenClaims: (_, token) => ("accountId" in token ? { groups: groups(token.accountId) } : {}),
    features: {
      // Its own pages load a font from the internet.
      devInteractions: { enabled: false },
      registration: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({ audience, scope, accessTokenFormat: "jwt" }),
      },
    },
  });
  const callback = provider.callback();
  serve(port, async (request, response) => {
    if (!request.url?.startsWith("/interaction/")) return callback(request, response);
    if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html" }).end(FORM);
    const accountId = new URLSearchParams(await text(request)).get("login") ?? "";
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId, clientId: String(params.client_id) });
    grant.addOIDCScope(String(params.scope));
    if (typeof params.resource === "string") grant.addResourceScope(params.resource, scope);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  });
}

provide(companyPort, "tools", [
  { client_id: "console", client_secret: "the console's secret", redirect_uris: [`${gateway}/ui/signed-in`] },
]);
provide(vendorPort, "notes", []);

// `/open` takes anybody, and `/mcp` only the vendor's tokens. The one tool says whose token it was sent.
const vendorKeys = createRemoteJWKSet(new URL(`${vendor}/jwks`));
serve(serverPort, async (request, response) => {
  if (request.url?.startsWith("/.well-known/oauth-protected-resource")) {
    const metadata = { resource: `${server}/mcp`, authorization_servers: [vendor], scopes_supported: ["notes"] };
    return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(metadata));
  }
  let caller = request.headers.authorization ?? "nobody";
  if (request.url !== "/open") {
    const expected = { issuer: vendor, audience: `${server}/mcp` };
    const verified = await jwtVerify(caller.replace("Bearer ", ""), vendorKeys, expected).catch(() => undefined);
    if (!verified?.payload.sub) {
      const challenge = `Bearer resource_metadata="${server}/.well-known/oauth-protected-resource/mcp"`;
      return response.writeHead(401, { "www-authenticate": challenge }).end();
    }
    caller = verified.payload.sub;
  }
  if (request.method !== "POST") return response.writeHead(405).end();
  const mcp = new McpServer({ name: "notes", version: "1" });
  mcp.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: caller }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await mcp.connect(transport);
  return transport.handleRequest(request, response);
});
