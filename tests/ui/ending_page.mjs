// A page that goes on by itself once its calls have results. It is given each response on stdin in a new chat, and
// prints what it made of them. Run it with `node -e` beside node_modules.
import { readFileSync } from "node:fs";

const { protocol, bodies } = JSON.parse(readFileSync(0, "utf8"));
const respond = (body) => new Response(body, { headers: { "content-type": "text/event-stream" } });

async function vercel(body) {
  const ai = await import("ai");
  const messages = [];
  let requests = 0;
  const chat = new ai.AbstractChat({
    transport: new ai.DefaultChatTransport({
      fetch: async () => (++requests === 1 ? respond(body) : new Response("", { status: 400 })),
    }),
    sendAutomaticallyWhen: (chat) =>
      ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
    // Like React's state, this keeps copies, so it sees only the changes that the client publishes.
    state: {
      status: "ready",
      messages,
      pushMessage: (message) => messages.push(structuredClone(message)),
      popMessage: () => messages.pop(),
      replaceMessage: (index, message) => (messages[index] = structuredClone(message)),
      snapshot: structuredClone,
    },
  });
  await chat.sendMessage({ text: "hi" });
  return { requests, error: chat.error?.message ?? null, message: messages.at(-1) };
}

async function agUi(body) {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: "/agent", fetch: async () => respond(body) });
  let outcome = null;
  await agent.runAgent({}, { onRunFinishedEvent: ({ event }) => void (outcome = event.outcome.type) });
  const calls = agent.messages.flatMap(({ toolCalls = [] }) => toolCalls.map(({ id }) => id));
  return { outcome, calls, answered: agent.messages.flatMap(({ toolCallId }) => toolCallId ?? []) };
}

const pages = [];
for (const body of bodies) pages.push(await (protocol === "vercel" ? vercel : agUi)(body));
console.log(JSON.stringify(pages));
