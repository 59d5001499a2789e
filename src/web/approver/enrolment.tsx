import { useRef } from "preact/hooks";
import { base64url } from "../../crypto/bytes.js";
import type { Signer } from "../../crypto/index.js";
import { messageOf } from "../../errors.js";
import { Name } from "../../receipt/control.js";
import { shaped } from "../../receipt/shape.js";
import { registerCommand } from "../../rules/mend.js";
import { submitted, useAction, useTitle } from "../hooks.js";
import { Icon } from "../icons.js";
import { either, lookUp } from "../language.js";
import { Copyable, Detail, Failure, Loading, Notice } from "../parts.js";
import { Text } from "../text.js";
import { createLockedKey, createPlainKey, unlock } from "./key.js";
import { saveKey, type StoredKey } from "./key-store.js";

const t = {
  enrol: either("Set up this device", "Configure este dispositivo"),
  why: either(
    "You sign each approval with a key that is made here and never leaves this browser. Requests appear once the log's admin has registered it.",
    "Você assina cada aprovação com uma chave criada aqui, que nunca sai deste navegador. Os pedidos aparecem assim que o administrador do log a cadastrar.",
  ),
  name: either("Your name as an approver", "Seu nome como aprovador"),
  nameHint: either(
    "As the policy spells it. It goes into the log with each approval.",
    "Como está escrito na política. Ele vai para o log com cada aprovação.",
  ),
  withPasskey: either("Create a key with a passkey", "Criar uma chave com passkey"),
  without: either("Create a key without a passkey", "Criar uma chave sem passkey"),
  withoutWhy: either(
    "Without a passkey, anyone who can open this browser can approve as you.",
    "Sem passkey, qualquer pessoa que abra este navegador pode aprovar em seu nome.",
  ),
  locked: either("Unlock to see requests", "Desbloqueie para ver os pedidos"),
  lockedWhy: either("Your passkey guards the key of", "Sua passkey protege a chave de"),
  unlock: either("Unlock with your passkey", "Desbloquear com a passkey"),
  register: either("Have your key registered", "Peça o cadastro da sua chave"),
  publicKey: either("Your public key", "Sua chave pública"),
  command: either("The command that registers it", "O comando que a cadastra"),
  send: either(
    "Send this to the log's admin, by a route on which they know that it is you. Neither line is secret.",
    "Envie isto ao administrador do log, por um canal que confirme a sua identidade. Nenhuma das linhas é secreta.",
  ),
  waiting: either(
    "Waiting for the admin. This page goes on by itself.",
    "Aguardando o administrador. Esta página avançará automaticamente.",
  ),
  own: either("The key on this device", "A chave deste dispositivo"),
  guarded: either(
    "A passkey unlocks it, and is asked for at each approval.",
    "Uma passkey a desbloqueia e é pedida a cada aprovação.",
  ),
  lock: either("Lock", "Bloquear"),
  remove: either("Delete this key", "Apagar esta chave"),
  sure: either(
    "Delete this key for good? Ask the admin to revoke it too.",
    "Apagar esta chave de vez? Peça também ao administrador que a revogue.",
  ),
};

/** By the name of the browser's error. */
const TROUBLES = {
  NotAllowedError: either(
    "The passkey was not given, or there is none here",
    "A chave de acesso (passkey) não foi confirmada, ou não há nenhuma aqui",
  ),
  NoPrf: either(
    "This passkey cannot guard a key. Try another, or go on without one",
    "Esta passkey não consegue proteger uma chave. Tente outra, ou continue sem passkey",
  ),
  SecurityError: either(
    "Passkeys work only at a host name with a valid certificate, or at localhost",
    "Passkeys só funcionam em um nome de host com certificado válido, ou em localhost",
  ),
  NotSupportedError: either(
    "This browser is too old to make the key",
    "Este navegador é antigo demais para criar a chave",
  ),
  ConstraintError: either(
    "Another tab has made a key, or this device lacks a screen lock",
    "Outra aba já criou uma chave, ou este dispositivo não tem bloqueio de tela",
  ),
};

export function KeyFailure({ error }: { error: unknown }) {
  if (error === undefined) return null;
  const title = lookUp(TROUBLES, (error as Error).name);
  if (title === undefined) return <Failure error={error} />;
  return (
    <Notice tone="warn" title={title} role="alert">
      {messageOf(error) && <Detail message={messageOf(error)} />}
    </Notice>
  );
}

export function Enrol({ onKey }: { onKey: (made: { key: StoredKey; signer: Signer }) => void }) {
  useTitle(t.enrol);
  const name = useRef<HTMLInputElement>(null);
  const { run, error, isBusy } = useAction();
  const hasPasskeys = "PublicKeyCredential" in globalThis;

  async function create(withPasskey: boolean): Promise<void> {
    const given = shaped(Name, name.current?.value.trim(), "the name", "usage");
    const plain = async (key: StoredKey) => ({ key, signer: await unlock(key) });
    const made = withPasskey ? await createLockedKey(given) : await plain(await createPlainKey(given));
    await saveKey(made.key);
    onKey(made);
  }
  return (
    <form class="card" onSubmit={submitted((_, by) => run(() => create(by?.id === "passkey")))}>
      <h1>{t.enrol}</h1>
      <p>{t.why}</p>
      <label>
        <span>{t.name}</span>
        <input ref={name} required maxLength={256} autocapitalize="none" spellcheck={false} />
        <span class="small">{t.nameHint}</span>
      </label>
      {hasPasskeys && (
        <button id="passkey" class="primary" aria-disabled={isBusy}>
          <Icon name="key" />
          {t.withPasskey}
        </button>
      )}
      <KeyFailure error={error} />
      <button aria-disabled={isBusy}>{t.without}</button>
      <p class="small">{t.withoutWhy}</p>
    </form>
  );
}

export function Unlock({ own, onSigner }: { own: StoredKey; onSigner: (signer: Signer) => void }) {
  useTitle(t.locked);
  const { run, error, isBusy } = useAction();
  return (
    <section class="card">
      <h1>{t.locked}</h1>
      <p>
        {t.lockedWhy}{" "}
        <b>
          <Text>{own.name}</Text>
        </b>
        .
      </p>
      <button class="primary" aria-disabled={isBusy} onClick={() => run(() => unlock(own).then(onSigner))}>
        <Icon name="key" />
        {t.unlock}
      </button>
      <KeyFailure error={error} />
    </section>
  );
}

/** The command is made here from the key, and is never the server's text. */
export function Unregistered({ own }: { own: StoredKey }) {
  useTitle(t.register);
  const publicKey = base64url.encode(own.publicKey);
  return (
    <section class="card">
      <h1>{t.register}</h1>
      <p>{t.send}</p>
      <h2>{t.publicKey}</h2>
      <Copyable>{publicKey}</Copyable>
      <h2>{t.command}</h2>
      <Copyable>{registerCommand({ publicKey }, "approver", own.name)}</Copyable>
      <Loading>{t.waiting}</Loading>
    </section>
  );
}

interface OwnKeyProps {
  own: StoredKey;
  onLock: (() => void) | undefined;
  onDelete: () => Promise<void>;
}

export function OwnKey({ own, onLock, onDelete }: OwnKeyProps) {
  const { run, error } = useAction();
  return (
    <details class="own">
      <summary>{t.own}</summary>
      <div class="card">
        <p>
          <b>
            <Text>{own.name}</Text>
          </b>
          . {"locked" in own ? t.guarded : t.withoutWhy}
        </p>
        <Copyable>{base64url.encode(own.publicKey)}</Copyable>
        <div class="actions">
          {onLock && <button onClick={onLock}>{t.lock}</button>}
          <button onClick={() => confirm(t.sure) && run(onDelete)}>{t.remove}</button>
        </div>
        <KeyFailure error={error} />
      </div>
    </details>
  );
}
