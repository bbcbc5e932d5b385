// The plan that `cargo xtask test-full` passes to a client as its first argument.

export interface Plan {
  transport: "http" | "sse" | "stdio";
  modern: boolean;
  url: string;
  headers: Record<string, string>;
  command: string;
  args: string[];
  calls: { name: string; arguments: Record<string, unknown> }[];
  prompt: { name: string; arguments: Record<string, string> };
  resource: string;
  sampling: { role: "assistant"; model: string; content: { type: "text"; text: string } };
  elicitation: { action: "accept"; content: Record<string, string> };
}

export const plan = JSON.parse(process.argv[2]) as Plan;
export const identity = { name: "toolyard-interop", version: "1.0.0" };
export const capabilities = { sampling: {}, elicitation: {} };
export const httpOptions = { requestInit: { headers: plan.headers } };
export const stdioOptions = { command: plan.command, args: plan.args, env: process.env as Record<string, string> };
