// A page that runs tools: it says "Tide?", is given the responses on stdin one after another, answers every call
// that it is told to run, and prints the requests that it posted. Run it with `node -e` beside node_modules.
import { readFileSync } from "node:fs";

const { protocol, responses } = JSON.parse(readFileSync(0, "utf8"));
const posted = [];
const answer = (name, input) => `${name} of ${JSON.stringify(input)}`;

async function fetch(_, { body }) {
  posted.push(body);
  return new Response(responses[posted.length - 1], { headers: { "content-type": "text/event-stream" } });
}

if (protocol === "vercel") {
  const { AbstractChat, DefaultChatTransport } = await import("ai");
  const messages = [];
  const calls = [];
  const chat = new AbstractChat({
    transport: new DefaultChatTransport({ fetch }),
    onToolCall: ({ toolCall }) => void calls.push(toolCall),
    state: {
      status: "ready",
      messages,
      pushMessage: (message) => messages.push(message),
      popMessage: () => messages.pop(),
      replaceMessage: (index, message) => (messages[index] = message),
      snapshot: structuredClone,
    },
  });
  await chat.sendMessage({ text: "Tide?" });
  while (posted.length < responses.length) {
    for (const { toolName, toolCallId, input } of calls.splice(0)) {
      await chat.addToolOutput({ tool: toolName, toolCallId, output: answer(toolName, input) });
    }
    await chat.sendMessage();
  }
} else {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: "/agent", fetch });
  agent.addMessage({ id: "u1", role: "user", content: "Tide?" });
  while (posted.length < responses.length) {
    const results = [];
    await agent.runAgent({}, {
      onToolCallEndEvent: ({ event: { toolCallId }, toolCallName, toolCallArgs }) => {
        results.push({ id: `r-${toolCallId}`, role: "tool", toolCallId, content: answer(toolCallName, toolCallArgs) });
      },
    });
    agent.addMessages(results);
  }
}
console.log(JSON.stringify(posted));
