// A question and its answer, built from a stream's frames or from the stored history.

import { Prose, Reasoning, Tool, element } from "./parts.js";

const NOTES = { stopped: "Stopped", failed: "This answer failed.", interrupted: "This answer was interrupted." };

export class Exchange {
  #parts = new Map();
  #answer = element("div", "answer");
  ended = false;

  constructor(question) {
    this.node = element("article", "exchange", element("div", "question", question), this.#answer);
  }

  static stored({ question, parts, outcome }) {
    const exchange = new Exchange(question);
    parts.forEach((part, id) => {
      if (part.type !== "tool") return exchange.#open(id, part.type === "text" ? new Prose() : new Reasoning()).add(part.text);
      const tool = exchange.#open(id, new Tool(part.name));
      if (part.input === null) tool.add(part.arguments);
      else tool.run(part.input);
      if ("output" in part) tool.finish(part.output, part.failed);
    });
    exchange.end(outcome ?? "interrupted");
    return exchange;
  }

  // Takes one frame of the Vercel AI SDK's UI message stream.
  apply(frame) {
    const id = frame.toolCallId ? `call ${frame.toolCallId}` : frame.id;
    const part = this.#parts.get(id);
    switch (frame.type) {
      case "text-start":
        return this.#open(id, new Prose());
      case "reasoning-start":
        return this.#open(id, new Reasoning());
      case "tool-input-start":
        return this.#open(id, new Tool(frame.toolName));
      case "text-delta":
      case "reasoning-delta":
      case "tool-input-delta":
        return part.add(frame.delta ?? frame.inputTextDelta);
      case "text-end":
      case "reasoning-end":
      case "tool-input-error":
        return part.end();
      case "tool-input-available":
        return part.run(frame.input);
      case "tool-output-available":
        return part.finish(frame.output, false);
      case "tool-output-error":
        return part.finish(frame.errorText, true);
      case "finish":
        return this.end("done");
      case "abort":
        return this.end("stopped");
      case "error":
        return this.end("failed", `This answer failed: ${frame.errorText}`);
    }
  }

  end(outcome, note = NOTES[outcome]) {
    for (const part of this.#parts.values()) if (part.node.classList.contains("live")) part.end();
    if (note) this.#answer.append(element("div", "note", note));
    this.node.dataset.outcome = outcome;
    this.ended = true;
  }

  #open(id, part) {
    this.#parts.set(id, part);
    this.#answer.append(part.node);
    return part;
  }
}
