// What is known of Claude Code's own tools.

export type Access = "Read" | "Edit";

/** The rules that govern each file tool, and the argument that holds its path. */
export const FILE_TOOLS = new Map<string, { access: Access; field: string; searches?: true }>([
  ["Read", { access: "Read", field: "file_path" }],
  ["NotebookRead", { access: "Read", field: "notebook_path" }],
  ["LS", { access: "Read", field: "path" }],
  ["Grep", { access: "Read", field: "path", searches: true }],
  ["Glob", { access: "Read", field: "path", searches: true }],
  ["Edit", { access: "Edit", field: "file_path" }],
  ["Write", { access: "Edit", field: "file_path" }],
  ["MultiEdit", { access: "Edit", field: "file_path" }],
  ["NotebookEdit", { access: "Edit", field: "notebook_path" }],
]);

export function mainField(tool: string): string | undefined {
  return tool === "Bash" ? "command" : tool === "WebFetch" ? "url" : FILE_TOOLS.get(tool)?.field;
}

/** The names under which rules reach a tool. */
export function namesOf(tool: string): string[] {
  const family = tool === "Task" ? "Agent" : tool === "Agent" ? "Task" : FILE_TOOLS.get(tool)?.access;
  return family === undefined || family === tool ? [tool] : [tool, family];
}

export function plainName(tool: string): string {
  return tool.replace(/[^\w-]/g, "_");
}

/** Whether the same arguments do another thing in another folder. */
export function usesDirectory(tool: string): boolean {
  return tool === "Bash" || tool === "PowerShell" || FILE_TOOLS.has(tool);
}
