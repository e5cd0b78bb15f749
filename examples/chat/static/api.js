// Requests to the server, and the frames of its streams.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(method, path, { body, signal } = {}) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(`/api/chats${path}`, { method, headers, signal, cache: "no-store", body: JSON.stringify(body) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

export async function* frames(response) {
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event.startsWith("data: {")) yield JSON.parse(event.slice("data: ".length));
    }
  }
}
