import { useMemo, useState } from "preact/hooks";
import type { ShownRequest } from "../../client/approver.js";
import type { RequestStatus } from "../../client/gateway-api.js";
import type { Signer } from "../../crypto/index.js";
import { CounterfoilError } from "../../errors.js";
import { useFragment, useLoad, useTitle } from "../hooks.js";
import { counted, either } from "../language.js";
import { Empty, Failure, Loading } from "../parts.js";
import { Text } from "../text.js";
import { AT_ONCE, Board } from "./board.js";
import { Unregistered } from "./enrolment.js";
import { gatewayAs, POLL_MS } from "./gateway.js";
import { unlock } from "./key.js";
import type { StoredKey } from "./key-store.js";
import { Request } from "./request.js";

const t = {
  title: either("Requests for approval", "Pedidos de aprovação"),
  pending: (total: number) =>
    either(counted(total, "is waiting", "are waiting"), counted(total, "aguardando", "aguardando")),
  none: either("Nothing to approve", "Nada para aprovar"),
  live: either(
    "New requests appear here by themselves, if the policy gives them to your name, spelled just as above.",
    "Novos pedidos aparecem aqui automaticamente, se a política os destinar ao seu nome, escrito exatamente como acima.",
  ),
  as: either("You approve as", "Você aprova como"),
  ended: either("This key cannot approve", "Esta chave não pode aprovar"),
  anew: either(
    "To make another, delete it under “The key on this device”.",
    "Para criar outra, apague-a em “A chave deste dispositivo”.",
  ),
  all: either("See all requests", "Ver todos os pedidos"),
  more: either("Show more", "Mostrar mais"),
  clear: either("Clear those that are answered", "Limpar os já respondidos"),
};

export function Desk({ own, signer }: { own: StoredKey; signer: Signer }) {
  const only = useFragment() || undefined;
  const board = useMemo(() => new Board(gatewayAs(signer), only), [signer, only]);
  const { value: isLoaded, error } = useLoad(() => board.refresh().then(() => true), [board], POLL_MS);
  const code = error instanceof CounterfoilError ? error.code : undefined;
  if (code === "unknown_key") return <Unregistered own={own} />;
  // Only a registered approver sees requests, even those that came earlier.
  if (code === "revoked_key" || code === "wrong_role") return <Ended error={error} />;
  return (
    <Requests
      board={board}
      own={own}
      signer={signer}
      isLoaded={isLoaded}
      error={error}
      isLinked={only !== undefined}
    />
  );
}

function Ended({ error }: { error: unknown }) {
  useTitle(t.ended);
  return (
    <>
      <h1>{t.ended}</h1>
      <Failure error={error} />
      <p>{t.anew}</p>
    </>
  );
}

interface RequestsProps {
  board: Board;
  own: StoredKey;
  signer: Signer;
  isLoaded: boolean | undefined;
  isLinked: boolean;
  error: unknown;
}

function Requests({ board, own, signer, isLoaded, isLinked, error }: RequestsProps) {
  const [, setChanges] = useState(0);
  function change(step: () => void): void {
    step();
    setChanges((count) => count + 1);
  }
  const show = (status: RequestStatus) => change(() => board.update(status));
  useTitle(board.pending > 0 ? `(${board.pending}) ${t.title}` : t.title);

  // An open page is not enough to approve: a locked key is unlocked anew each time.
  const approve = async (request: ShownRequest) => gatewayAs(await unlock(own)).approve(request);
  return (
    <>
      <div class="heading">
        <h1>{t.title}</h1>
        <p class="quiet" role="status">
          {board.pending > 0 && `${t.pending(board.pending)} · `}
          {t.as}{" "}
          <b>
            <Text>{own.name}</Text>
          </b>
        </p>
      </div>
      {[...board.shown.values()].map((request) => (
        <Request
          key={request.id}
          request={request}
          onApprove={(shown) => approve(shown).then(show)}
          onReject={(reason) => gatewayAs(signer).reject(request.id, reason).then(show)}
        />
      ))}
      {error !== undefined ? (
        <div class="lost">
          <Failure error={error} />
        </div>
      ) : !isLoaded ? (
        <Loading />
      ) : (
        board.shown.size === 0 && (
          <div class="card">
            <Empty title={t.none}>{t.live}</Empty>
          </div>
        )
      )}
      <div class="actions">
        {isLinked ? (
          <a class="button" href="#">
            {t.all}
          </a>
        ) : (
          <>
            {board.open >= board.room && board.pending > board.open && (
              <button onClick={() => change(() => (board.room += AT_ONCE))}>{t.more}</button>
            )}
            {board.shown.size > board.open && (
              <button onClick={() => change(() => board.clearAnswered())}>{t.clear}</button>
            )}
          </>
        )}
      </div>
    </>
  );
}
