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

// The stream comes before the history, so that an answer which ends in between is in one of them.
async function open(signal) {
  const chat = currentChat();
  await listChats(signal);
  let stream, running, stored = [];
  if (chat) {
    stream = frames(await request("GET", `/${chat}/stream`, { signal }));
    running = (await stream.next()).value?.messageId;
    stored = await (await request("GET", `/${chat}`, { signal })).json();
  }
  const exchanges = stored.map((entry) => (entry.id === running ? new Exchange(entry.question) : Exchange.stored(entry)));
  $("notice").textContent = "";
  $("thread").replaceChildren(...exchanges.map(({ node }) => node));
  scrollToEnd();
  if (running) await follow(stream, exchanges[stored.findIndex(({ id }) => id === running)]);
}

async function send(text, signal) {
  $("notice").textContent = "";
  if (!currentChat()) {
    const { id } = await (await request("POST", "", { signal })).json();
    history.pushState(null, "", `#${id}`);
  }
  const stream = frames(await request("POST", `/${currentChat()}`, { body: { text }, signal }));
  await stream.next();
  if ($("question").value.trim() === text) $("question").value = "";
  const exchange = new Exchange(text);
  $("thread").append(exchange.node);
  scrollToEnd();
  await Promise.all([follow(stream, exchange), listChats(signal)]);
}

async function follow(stream, exchange) {
  show("answering");
  try {
    for await (const frame of stream) exchange.apply(frame);
  } catch (error) {
    if (!exchange.ended) throw error;
  }
  if (!exchange.ended) throw new Error("A stream with no ending is not a success.");
  if (isPinned) scrollToEnd();
}

async function listChats(signal) {
  const { model, live, chats } = await (await request("GET", "", { signal })).json();
  $("model").textContent = model;
  $("hint").textContent = live ? "Enter sends. Shift+Enter adds a line." : "This is a recording, so every question gets the same answer.";
  const links = chats.map(({ id, title }) => {
    return Object.assign(element("a", "", title), { href: `#${id}`, title, ariaCurrent: id === currentChat() ? "page" : null });
  });
  $("chats").replaceChildren(...links);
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
  const text = $("question").value.trim().toWellFormed();
  if (text && !$("send").disabled) takeOver((signal) => send(text, signal));
  $("question").focus();
};
$("question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("suggestion").onclick = () => {
  $("question").value = $("suggestion").textContent;
  $("composer").requestSubmit();
};
$("stop").onclick = () => {
  request("POST", `/${currentChat()}/stop`).catch(() => ($("notice").textContent = "The answer could not be stopped."));
  $("question").focus();
};
window.onhashchange = () => takeOver(open);
takeOver(open);
