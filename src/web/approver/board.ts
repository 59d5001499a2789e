import type { ApproverClient, ShownRequest } from "../../client/approver.js";
import type { RequestStatus } from "../../client/gateway-api.js";
import { CounterfoilError } from "../../errors.js";

/** Pending requests on the screen at once, unless more are asked for. */
export const AT_ONCE = 10;

/**
 * The requests on the screen. A finger may be on its way to a button, so a new one joins at the end, one that is over
 * keeps its place, and the text of one that is shown never changes.
 */
export class Board {
  readonly shown = new Map<string, ShownRequest>();
  /** All that are pending, shown or not. */
  pending = 0;
  room = AT_ONCE;
  readonly #gateway: ApproverClient;
  readonly #only: string | undefined;

  /** With `only`, it has just the request that a link names. */
  constructor(gateway: ApproverClient, only: string | undefined) {
    this.#gateway = gateway;
    this.#only = only;
  }

  get open(): number {
    return [...this.shown.values()].filter(({ status }) => status === "pending").length;
  }

  async refresh(): Promise<void> {
    const listed = new Map((await this.#gateway.list()).map((request) => [request.id, request]));
    const pending = [...listed.values()].filter(({ status }) => status === "pending").map(({ id }) => id);
    this.pending = pending.length;
    for (const { id, status } of [...this.shown.values()])
      if (!isOver(status)) this.update(listed.get(id) ?? (await this.#statusOf(id)));
    for (const id of this.#only === undefined ? pending : [this.#only]) {
      if (this.open >= this.room) break;
      if (!this.shown.has(id)) this.shown.set(id, await this.#gateway.show(id));
    }
  }

  /** An older answer may arrive later, and must not reopen a request. */
  update({ id, status, approver }: Pick<RequestStatus, "id" | "status" | "approver">): void {
    const request = this.shown.get(id);
    if (request && status !== "pending" && !isOver(request.status))
      this.shown.set(id, { ...request, status, approver });
  }

  clearAnswered(): void {
    for (const { id, status } of this.shown.values()) if (status !== "pending") this.shown.delete(id);
  }

  async #statusOf(id: string) {
    try {
      return await this.#gateway.show(id);
    } catch (error) {
      // The gateway has forgotten it.
      if (error instanceof CounterfoilError && error.code === "not_found")
        return { id, status: "void" } as const;
      throw error;
    }
  }
}

function isOver(status: RequestStatus["status"]): boolean {
  return status !== "pending" && status !== "approved";
}
