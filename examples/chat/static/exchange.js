// A question and its reply, built from a stream's frames or from the reply's stored message.

import { Prose, Reasoning, Tool, button, element } from "./parts.js";

// The server puts the outcome in the reply's metadata.
const NOTES = {
  stopped: "Stopped",
  interrupted: "Interrupted",
  failed: "This answer failed.",
  length: "The answer reached the model's token limit.",
  refusal: "The provider's filter ended this answer.",
  empty: "The model said nothing.",
};

export class Exchange {
  #parts = new Map();
  #answer = element("div", "answer");
  #outcome = "running";
  #question;
  #post;
  ended = false;

  constructor(question, post) {
    this.#question = question;
    this.#post = post;
    const text = question.parts.map((part) => part.text ?? "").join("");
    this.node = element("article", "exchange", element("div", "question", text), this.#answer);
  }

  // Takes an assistant message from `ui.to_messages`.
  restore({ parts, metadata }) {
    parts.forEach((part, index) => {
      if (part.type === "text") this.#open(index, new Prose()).add(part.text);
      if (part.type === "reasoning") this.#open(index, new Reasoning()).add(part.text);
      if (!part.toolCallId) return;
      const tool = this.#open(index, new Tool(part.type.slice("tool-".length)));
      tool.run(part.input);
      if (part.state === "approval-requested") this.#ask(tool, part.toolCallId, part.approval.id);
      if (part.state === "output-denied") tool.deny();
      if (part.state === "output-available") tool.finish(part.output, false);
      if (part.state === "output-error") tool.finish(part.errorText, true);
    });
    this.#outcome = metadata?.outcome ?? this.#outcome;
    this.#end();
  }

  // Takes one frame of the Vercel AI SDK's UI message stream.
  apply(frame) {
    this.#outcome = frame.messageMetadata?.outcome ?? this.#outcome;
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
        return part.end();
      case "tool-input-available":
        return part.run(frame.input);
      case "tool-approval-request":
        return this.#ask(part, frame.toolCallId, frame.approvalId);
      case "tool-approval-response":
        return this.#parts.get(frame.approvalId).run();
      case "tool-output-denied":
        return part.deny();
      case "tool-output-available":
        return part.finish(frame.output, false);
      case "tool-input-error":
      case "tool-output-error":
        part.run(frame.input);
        return part.finish(frame.errorText, true);
      case "finish":
      case "abort":
      case "error":
        return this.#end();
    }
  }

  #ask(tool, toolCallId, id) {
    this.#parts.set(id, tool);
    tool.ask((approved) => {
      const part = { type: "dynamic-tool", toolCallId, state: "approval-responded", approval: { id, approved } };
      this.#post({ message: { role: "assistant", parts: [part] } });
    });
  }

  #end() {
    // A reply that was still running when it ended has lost its server.
    const outcome = this.#outcome === "running" ? "interrupted" : this.#outcome;
    for (const part of this.#parts.values()) part.end?.();
    const retry = button("Retry", () => this.#post({ message: this.#question, trigger: "regenerate-message" }));
    if (NOTES[outcome]) this.#answer.append(element("div", "note", element("span", "", NOTES[outcome]), retry));
    this.node.dataset.outcome = outcome;
    this.ended = true;
  }

  #open(id, part) {
    this.#parts.set(id, part);
    this.#answer.append(part.node);
    return part;
  }
}
