/** Whether `agent` fits a pattern in which `*` stands for any run of characters, and all else for itself. */
export function matchesAgent(pattern: string, agent: string): boolean {
  if (!pattern.includes("*")) return agent === pattern;
  const [first = "", ...pieces] = pattern.split("*");
  const last = pieces.pop() ?? "";
  if (!agent.startsWith(first)) return false;
  // The earliest match of each piece leaves the most room for the rest, so nothing backtracks.
  let from = first.length;
  for (const piece of pieces) {
    const found = agent.indexOf(piece, from);
    if (found < 0) return false;
    from = found + piece.length;
  }
  return agent.length - last.length >= from && agent.endsWith(last);
}
