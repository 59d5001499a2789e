import { useState } from "preact/hooks";
import type { Signer } from "../../crypto/index.js";
import { useLoad } from "../hooks.js";
import { either } from "../language.js";
import { Awaited, Header, start } from "../parts.js";
import { Desk } from "./desk.js";
import { Enrol, OwnKey, Unlock } from "./enrolment.js";
import { unlock } from "./key.js";
import { deleteKey, loadKey, type StoredKey } from "./key-store.js";

interface Identity {
  key?: StoredKey | undefined;
  /** Absent while the key is locked. */
  signer?: Signer | undefined;
}

async function storedIdentity(): Promise<Identity> {
  const key = await loadKey();
  return { key, signer: key && "privateKey" in key ? await unlock(key) : undefined };
}

function App() {
  return (
    <>
      <Header name={either("Approvals", "Aprovações")} />
      <main tabIndex={-1}>
        <Awaited of={useLoad(storedIdentity, [])}>{(stored) => <Approver stored={stored} />}</Awaited>
      </main>
    </>
  );
}

function Approver({ stored }: { stored: Identity }) {
  const [{ key, signer }, setIdentity] = useState(stored);
  if (!key) return <Enrol onKey={setIdentity} />;
  return (
    <>
      {signer ? (
        <Desk own={key} signer={signer} />
      ) : (
        <Unlock own={key} onSigner={(unlocked) => setIdentity({ key, signer: unlocked })} />
      )}
      <OwnKey
        own={key}
        onLock={signer && "locked" in key ? () => setIdentity({ key }) : undefined}
        onDelete={() => deleteKey(key).then(storedIdentity).then(setIdentity)}
      />
    </>
  );
}

start(<App />, { needsStorage: true });
