// Texts reach the page only as text nodes, so nothing that is typed or written can become markup.

const ALTERNATIVES = 3;
const PAUSE_IN_TYPING = 350; // milliseconds
const UNSURE = 0.5;
const HINT = "Point at a word of the output, or tab to it and use the arrow keys.";

const byId = (id) => document.getElementById(id);
let request = new AbortController();
let timer;

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(path, { ...options, headers });
  const answer = await response.json();
  if (response.status === 401) byId("key-field").hidden = false;
  if (!response.ok) throw new Error(answer.error.message ?? answer.error);
  return answer;
}

function setStatus(text, failed = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failed", failed);
}

// Fills a paragraph with the text, and returns a span for each word. Markup between words stays as text.
function showWords(paragraph, text, words = []) {
  paragraph.replaceChildren();
  let cursor = 0;
  const spans = words.map((word) => {
    const span = element("span", word);
    let start = text.indexOf(word, cursor);
    for (const tag of text.slice(cursor).matchAll(/<\/?[A-Za-z][^<>]*>/g)) {
      const [opens, closes] = [cursor + tag.index, cursor + tag.index + tag[0].length];
      if (opens >= start) break;
      if (start < closes) start = text.indexOf(word, closes);
    }
    if (start >= 0) {
      paragraph.append(text.slice(cursor, start), span);
      cursor = start + word.length;
    }
    return span;
  });
  paragraph.append(text.slice(cursor));
  return spans;
}

function showOutput(record, output) {
  const sources = showWords(byId("echo"), record.source, record.source_words);
  const words = showWords(byId("output"), output.text, output.words);
  const links = new Map((output.alignments ?? []).map(([source, word]) => [word, source]));
  const reachable = words.filter((word) => word.isConnected);
  byId("reading").hidden = !words.length;
  byId("detail").textContent = HINT;
  words.forEach((word, index) => {
    const source = sources[links.get(index)];
    const confidence = output.word_confidences[index];
    word.classList.toggle("unsure", confidence < UNSURE);
    word.tabIndex = word === reachable[0] ? 0 : -1; // the output is one stop for the Tab key
    word.onpointerenter = word.onfocus = () => {
      document.querySelectorAll(".marked").forEach((each) => each.classList.remove("marked"));
      [word, source].forEach((each) => each?.classList.add("marked"));
      const origin = source ? `comes from “${source.textContent}”` : "has no source";
      byId("detail").textContent =
        `“${word.textContent}” ${origin}, with a confidence of ${Math.round(100 * confidence)}%.`;
    };
    word.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      reachable[reachable.indexOf(word) + step]?.focus();
    };
  });
}

function showRecord(record) {
  const isFirst = (each, index, all) => all.findIndex((other) => other.text === each.text) === index;
  const outputs = record.hypotheses.filter(isFirst);
  const items = outputs.map((output) => {
    const [item, button, text] = [element("li", ""), element("button", ""), element("span", output.text)];
    text.dir = "auto";
    button.append(text, element("small", `score ${output.score.toFixed(2)}`));
    button.onclick = () => {
      items.forEach((other) => other.firstChild.setAttribute("aria-pressed", other === item));
      showOutput(record, output);
      setStatus(output.complete ? "" : "This output reached the length limit before its end.");
    };
    item.append(button);
    return item;
  });
  byId("alternatives").replaceChildren(...items);
  byId("others").hidden = items.length < 2;
  if (items.length) items[0].firstChild.click();
  else showOutput(record, { text: record.text });
}

async function update() {
  request.abort(); // the server then frees its rows
  const { signal } = (request = new AbortController());
  const [q, source, target] = ["text", "source", "target"].map((id) => byId(id).value);
  const body = JSON.stringify({ q, source: source || "auto", target, alternatives: ALTERNATIVES });
  byId("result").ariaBusy = "true";
  setStatus("Working…");
  try {
    const [record] = await call("records", { method: "POST", body, signal });
    setStatus("");
    showRecord(record);
  } catch (error) {
    if (signal.aborted) return;
    showRecord({ source: q, text: "", hypotheses: [] });
    setStatus(error.message, true);
  }
  byId("result").ariaBusy = "false";
}

function offer(select, languages) {
  const sorted = languages.toSorted((one, other) => one.name.localeCompare(other.name));
  select.replaceChildren(...sorted.map(({ code, name }) => new Option(name, code)));
  select.hidden = !languages.length;
}

function showModel() {
  call("v1/models").then(
    ({ data }) => (byId("model").textContent = data[0].id),
    (error) => {
      const lacksKey = !byId("key-field").hidden && !byId("key").value;
      byId("model").textContent = lacksKey ? "This server needs a key." : error.message;
    },
  );
}

document.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(update, PAUSE_IN_TYPING);
});
byId("key").onchange = showModel;
showModel();

const languages = await call("languages");
const sources = languages.filter(({ targets }) => targets.length);
offer(byId("source"), sources);
offer(byId("target"), languages.filter(({ code }) => sources[0]?.targets.includes(code) ?? true));
