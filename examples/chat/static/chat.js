// The page: which chat is open, and sending, following and stopping its answer.

import { Refusal, frames, request } from "./api.js";
import { Exchange } from "./exchange.js";
import { element } from "./parts.js";

const RECONNECT_MS = 1500;
const $ = (id) => document.getElementById(id);
const currentChat = () => encodeURIComponent(location.hash.slice(1));

let visit = new AbortController();

// One thing at a time has the thread. Starting another drops the earlier one's requests, but not its answer.
async function takeOver(task) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  show("loading");
  try {
    await task(signal);
  } catch (error) {
    if (signal.aborted) return;
    const isRefusal = error instanceof Refusal;
    $("notice").textContent = isRefusal ? error.message : "The connection was lost. Reconnecting…";
    if (!isRefusal || error.status === 409 || error.status >= 500) {
      return setTimeout(() => signal.aborted || takeOver(open), RECONNECT_MS);
    }
    if (error.status === 404) leaveChat();
  }
  if (!signal.aborted) show("idle");
}

async function open(signal) {
  await listChats(signal);
  if (!currentChat()) return draw([]);
  await follow(await request("GET", `/${currentChat()}/stream`, { signal }), signal);
}

// Takes a body as useChat would post it. `onRefused` runs if the server did not take it.
function post(body, onRefused) {
  takeOver(async (signal) => {
    let response;
    try {
      if (!currentChat()) {
        const { id } = await (await request("POST", "", { signal })).json();
        history.pushState(null, "", `#${id}`);
      }
      response = await request("POST", `/${currentChat()}`, { body, signal });
    } catch (error) {
      if (!signal.aborted) onRefused?.();
      throw error;
    }
    await follow(response, signal);
  });
}

// The history is loaded for every answer, since another tab may have added to it. It is loaded after the stream has
// begun, so that an answer which ends in between is in one of them.
async function follow(response, signal) {
  const stream = frames(response);
  const start = (await stream.next()).value;
  const messages = await (await request("GET", `/${currentChat()}/messages`, { signal })).json();
  const exchange = draw(messages, start?.messageId);
  if (!exchange) return;
  await listChats(signal);
  show("answering");
  exchange.apply(start);
  try {
    for await (const frame of stream) exchange.apply(frame);
  } catch (error) {
    if (!exchange.ended) throw error;
  }
  if (!exchange.ended) throw new Error("A stream with no ending is not a success.");
  if (isPinned) scrollToEnd();
}

// Returns the exchange of the running reply, which is left empty for its stream to fill.
function draw(messages, runningId) {
  const exchanges = [];
  let running;
  for (const message of messages) {
    if (message.role === "user") exchanges.push(new Exchange(message, post));
    else if (message.id === runningId) running = exchanges.at(-1);
    else exchanges.at(-1).restore(message);
  }
  if (runningId && !running) throw new Refusal(409, "This chat has changed in another tab.");
  $("notice").textContent = "";
  $("thread").replaceChildren(...exchanges.map(({ node }) => node));
  scrollToEnd();
  return running;
}

async function listChats(signal) {
  const { model, live, chats } = await (await request("GET", "", { signal })).json();
  $("model").textContent = model;
  $("hint").textContent = live ? "Enter sends. Shift+Enter adds a line." : "This is a recording, so it knows only the weather, and how to book a bike.";
  const links = chats.map(({ id, title }) => {
    return Object.assign(element("a", "", title), { href: `#${id}`, title, ariaCurrent: id === currentChat() ? "page" : null });
  });
  $("chats").replaceChildren(...links);
  links.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "center" });
}

function leaveChat() {
  history.replaceState(null, "", location.pathname);
  $("thread").replaceChildren();
}

function show(state) {
  document.body.dataset.state = state;
  $("send").disabled = state !== "idle";
  $("send").hidden = state === "answering";
  $("stop").hidden = state !== "answering";
  $("welcome").hidden = state !== "idle" || $("thread").hasChildNodes();
}

// The thread follows the answer, unless the reader has scrolled up.
const scroller = $("scroller");
let isPinned = true;
let lastTop = 0;

function scrollToEnd() {
  isPinned = true;
  scroller.scrollTop = scroller.scrollHeight;
}

scroller.onscroll = () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  isPinned = isAtEnd || (isPinned && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};
new ResizeObserver(() => isPinned && document.body.dataset.state === "answering" && scrollToEnd()).observe($("thread"));

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const box = $("question");
  const text = box.value.trim().toWellFormed();
  box.focus();
  if (!text || $("send").disabled) return;
  box.value = "";
  const message = { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), role: "user", parts: [{ type: "text", text }] };
  post({ message }, () => (box.value = `${text}\n${box.value}`.trim()));
};
$("question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
for (const suggestion of document.querySelectorAll(".suggestion")) {
  suggestion.onclick = () => {
    $("question").value = suggestion.textContent;
    $("composer").requestSubmit();
  };
}
$("stop").onclick = () => {
  request("POST", `/${currentChat()}/stop`).catch(() => ($("notice").textContent = "The answer could not be stopped."));
  $("question").focus();
};
$("new").onclick = (event) => {
  event.preventDefault();
  if (currentChat()) history.pushState(null, "", location.pathname);
  takeOver(open);
  $("question").focus();
};
// A button may give way to another between the two clicks of a double click, as Send does to Stop.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}
document.addEventListener("click", ignoreSecondClick, { capture: true });
window.onhashchange = () => takeOver(open);
takeOver(open);
