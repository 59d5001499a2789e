import { either } from "../language.js";
import { Awaited, Empty } from "../parts.js";
import { Text } from "../text.js";
import { Listing } from "./listing.js";
import { pageOf } from "./query.js";
import { useChecked } from "./session.js";
import { Timeline } from "./timeline.js";

const t = {
  title: either("Conversation", "Conversa"),
  timeline: either("Timeline", "Linha do tempo"),
  none: either("No entry belongs to this conversation", "Nenhuma entrada pertence a esta conversa"),
};

export function Conversation({ params }: { params: URLSearchParams }) {
  const query = { conversation: params.get("id") ?? "", order: "oldest" } as const;
  const loaded = useChecked((client) => pageOf(client, query, params), [params.toString()]);
  return (
    <>
      <div>
        <p class="quiet">{t.title}</p>
        <h1 class="sentence">
          <Text max={256}>{query.conversation}</Text>
        </h1>
      </div>
      <section class="card">
        <Awaited of={loaded}>
          {(page) =>
            page.entries.length === 0 ? (
              <Empty title={t.none} />
            ) : (
              <Listing title={t.timeline} query={query} page={page} view="conversation" params={params}>
                <Timeline entries={page.entries} />
              </Listing>
            )
          }
        </Awaited>
      </section>
    </>
  );
}
