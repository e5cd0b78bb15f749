// The three kinds of part. Whatever a model or a user wrote enters the page as a text node, never as HTML.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function button(label, onclick) {
  return Object.assign(element("button", "", label), { onclick });
}

export class Prose {
  body = element("div", "prose");
  node = element("div", "part text live", this.body);

  add(text) {
    this.body.append(element("span", "fresh", text));
  }

  end() {
    this.node.classList.remove("live");
    this.body.textContent = this.body.textContent.trim();
  }
}

export class Reasoning extends Prose {
  label = element("span", "label", "Thinking");
  gist = element("span", "gist");
  node = element("details", "part reasoning live", element("summary", "", this.label, this.gist), this.body);

  constructor() {
    super();
    this.node.open = true;
  }

  end() {
    if (!this.node.classList.contains("live")) return;
    super.end();
    this.label.textContent = "Thought";
    this.gist.textContent = this.body.textContent.slice(0, 200);
    this.node.open = false;
  }
}

export class Tool {
  text = "";
  status = element("span", "status");
  input = element("dl", "input");
  output = element("dl", "output");
  choices = element("div", "choices");

  constructor(name) {
    const header = element("header", "", element("code", "", name), this.status);
    this.node = element("div", "part tool", element("div", "card", header, this.input, this.output));
    this.#enter("writing", "Writing the call");
  }

  add(text) {
    this.text += text;
    const input = parseUnfinished(this.text);
    if (input !== undefined) fill(this.input, input);
  }

  run(input) {
    if (input !== undefined) fill(this.input, input);
    this.#enter("running", "Running");
  }

  ask(onAnswer) {
    this.choices.replaceChildren(button("Deny", () => onAnswer(false)), button("Approve", () => onAnswer(true)));
    this.output.after(this.choices);
    this.#enter("asking", "Needs your approval");
  }

  deny() {
    this.#enter("denied", "Denied");
  }

  finish(output, failed) {
    fill(this.output, typeof output === "string" ? (parse(output) ?? output) : output);
    this.#enter(failed ? "failed" : "done", failed ? "Failed" : "Done");
  }

  #enter(state, label) {
    this.node.dataset.state = state;
    this.node.classList.toggle("live", state === "writing" || state === "running");
    this.status.textContent = label;
    if (state !== "asking") this.choices.remove();
  }
}

function fill(list, value) {
  const isRecord = value !== null && typeof value === "object" && !Array.isArray(value);
  const rows = isRecord
    ? Object.entries(value).flatMap(([key, item]) => [element("dt", "", key), element("dd", "", asText(item))])
    : [element("dd", "whole", asText(value))];
  list.replaceChildren(...rows);
}

function asText(value) {
  if (Array.isArray(value)) return value.map(asText).join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

// Closes what is open. Text that stops inside a key or an escape has no value yet, so the page keeps the last one.
function parseUnfinished(text) {
  const closers = [];
  for (let i = 0; i < text.length; i++) {
    const character = text[i];
    if (character === closers.at(-1)) closers.pop();
    else if (closers.at(-1) === '"') i += character === "\\" ? 1 : 0;
    else if ('"[{'.includes(character)) closers.push({ '"': '"', "[": "]", "{": "}" }[character]);
  }
  const whole = closers.at(-1) === '"' ? text : text.replace(/,\s*$/, "");
  return parse(whole + closers.reverse().join(""));
}
