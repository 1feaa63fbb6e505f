import js from "@eslint/js";
import globals from "globals";

const asText = "Users' text stays text: use textContent.";
const byUrl = "Manifest storage doesn't hash an import's path: import() a URL that a template gives.";

export default [
  { ignores: [".*/", "build/", "dist/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: asText })),
      ],
    },
  },
  {
    files: ["taskevents/static/**"],
    rules: { "no-restricted-imports": ["error", { patterns: [{ regex: ".", message: byUrl }] }] },
  },
  { ignores: ["**/static/**"], languageOptions: { globals: globals.node } },
];
