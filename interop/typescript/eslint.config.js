import js from "@eslint/js";
import typescript from "typescript-eslint";

// What the console's own script, which is linted here, uses of the browser.
const browser = `AbortController DOMParser FormData URL URLSearchParams addEventListener clearTimeout confirm document fetch
  getSelection history innerWidth location matchMedia navigator setTimeout`.split(/\s+/);

export default [
  js.configs.recommended,
  ...typescript.configs.strict,
  { files: ["console.js"], languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
];
