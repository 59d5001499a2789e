import {
  createLocalJWKSet,
  createRemoteJWKSet,
  errors,
  type JSONWebKeySet,
  jwtVerify,
  type JWTVerifyGetKey,
} from "jose";
import * as v from "valibot";
import { CounterfoilError, messageOf } from "../../errors.js";
import { readText } from "../../keyfile/files.js";
import { plainName } from "../../permissions/tools.js";
import { Label } from "../../receipt/control.js";
import { matchesAgent as matchesGlob } from "../../rules/agents.js";
import { MissingScope } from "./exchange.js";

export const METADATA_PATH = "/.well-known/oauth-protected-resource";
const CLOCK_TOLERANCE_S = 5;

export interface OAuthSettings {
  issuer: string;
  /** The address by which clients know the proxy, and so the audience of their tokens (RFC 8707). */
  resource: string;
  /** The issuer's keys: an address, or a file's name. */
  jwks: URL | string;
  /** A tool needs the scope of every glob that it matches. Names are read as the permission rules read them. */
  scopes: { glob: string; scope: string }[];
}

export interface Caller {
  subject?: string;
  /** In milliseconds. */
  expires?: number;
  /** The empty name stands for what every request needs. */
  permit?: (tool: string) => void;
}

/** The checks of an OAuth 2.1 resource server, for access tokens that are signed JWTs. */
export class ResourceServer {
  readonly resource: URL;
  /** RFC 9728 §3.1. */
  readonly metadataUrl: URL;
  readonly #settings: OAuthSettings;
  readonly #keys: JWTVerifyGetKey;

  static async open(settings: OAuthSettings): Promise<ResourceServer> {
    const { jwks } = settings;
    if (jwks instanceof URL) return new ResourceServer(settings, createRemoteJWKSet(jwks));
    const text = await readText(jwks, "the issuer's keys");
    try {
      return new ResourceServer(settings, createLocalJWKSet(JSON.parse(text) as JSONWebKeySet));
    } catch (cause) {
      throw new CounterfoilError("usage", `${jwks} is not a JWK Set`, { cause });
    }
  }

  private constructor(settings: OAuthSettings, keys: JWTVerifyGetKey) {
    this.#settings = settings;
    this.#keys = keys;
    this.resource = new URL(settings.resource);
    this.metadataUrl = new URL(METADATA_PATH + this.resource.pathname.replace(/^\/$/, ""), this.resource);
  }

  /** RFC 9728 §2. */
  metadata(): object {
    const { resource, issuer, scopes } = this.#settings;
    return {
      resource,
      authorization_servers: [issuer],
      scopes_supported: [...new Set(scopes.map(({ scope }) => scope))],
      bearer_methods_supported: ["header"],
    };
  }

  /** For `WWW-Authenticate` (RFC 6750 §3). At first a client is told to ask only for what every tool needs. */
  challenge(
    error?: "invalid_token" | "insufficient_scope",
    scopes: readonly string[] = this.#scopesOf(""),
  ): string {
    const fields = { error, resource_metadata: this.metadataUrl.href, scope: scopes.join(" ") };
    return `Bearer ${Object.entries(fields)
      .flatMap(([name, value]) => (value ? `${name}="${value}"` : []))
      .join(", ")}`;
  }

  async authenticate(token: string | undefined): Promise<Caller> {
    if (token === undefined) throw new CounterfoilError("unauthorized", "this needs a bearer token");
    const { issuer, resource: audience } = this.#settings;
    const checks = { issuer, audience, requiredClaims: ["exp"], clockTolerance: CLOCK_TOLERANCE_S };
    const { payload } = await jwtVerify(token, this.#keys, checks).catch((cause: unknown) => {
      // Keys that cannot be fetched are no verdict on the token, and a new one would not help.
      const isVerdict =
        cause instanceof errors.JOSEError &&
        !/^ERR_(JOSE_GENERIC|JWKS_TIMEOUT|JWKS_INVALID)$/.test(cause.code);
      throw isVerdict
        ? new CounterfoilError("unauthorized", `the token is refused: ${cause.message}`)
        : new CounterfoilError("unreachable", `cannot get the issuer's keys: ${messageOf(cause)}`, { cause });
    });
    const { sub: subject, exp = 0, scope, scp } = payload;
    if (!v.is(Label, subject))
      throw new CounterfoilError(
        "unauthorized",
        "the token names no subject of 1 to 256 printable characters",
      );
    // Some issuers write `scp`, as text or as a list.
    const granted = [scope ?? scp]
      .flat()
      .flatMap((each) => (typeof each === "string" ? each.split(" ") : []));
    const permit = (tool: string) => {
      const needed = this.#scopesOf(tool);
      if (!needed.every((each) => granted.includes(each))) throw new MissingScope(needed);
    };
    return { subject, expires: (exp + CLOCK_TOLERANCE_S) * 1000, permit };
  }

  #scopesOf(tool: string): string[] {
    const matching = this.#settings.scopes.filter(({ glob }) =>
      matchesGlob(glob.split("*").map(plainName).join("*"), plainName(tool)),
    );
    return [...new Set(matching.map(({ scope }) => scope))];
  }
}
