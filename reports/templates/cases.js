// The list of cases. Its filters live in the address, so every view of it is a link.
const FIRST_ROWS = 25;
const MORE_ROWS = 200;
const LEFT_OUT = [["text", "Details", "Left out to keep this page small. They are in results.json."]];
const FIELDS = ["q", "kernel", "gate", "standing"];
const [form, list, count, more] = ["filters", "list", "count", "more"].map((id) => document.getElementById(id));

function inflate(piece) {
  const text = atob(piece);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

async function unpack() {
  const [rows, ...pieces] = await Promise.all(document.getElementById("case-data").textContent.split(" ").map(inflate));
  const facts = new Map(pieces.flat());
  const worstFirst = [...form.elements.standing.options].map((option) => option.value);
  return rows
    .map(([address, kernel, gate, standing, group, note, share, milliseconds], index) => (
      { address, kernel, gate, standing, group, note, share, milliseconds, facts: facts.get(index) }
    ))
    .sort((a, b) => worstFirst.indexOf(a.standing) - worstFirst.indexOf(b.standing));
}

const cases = await unpack();
let matching = [];

const hashOf = (filters) => `#${new URLSearchParams(filters).toString().replaceAll("%2F", "/")}`;

function textOf(each) {
  const said = () => (each.facts ?? []).filter(([shape]) => shape === "text" || shape === "code").map((fact) => fact[2]);
  return (each.text ??= [each.address, each.standing, each.note, ...said()].join("\n").toLowerCase());
}

function select(filters) {
  const words = (filters.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = Object.entries({ case: "address", kernel: "kernel", gate: "gate", standing: "standing", group: "group" })
    .map(([name, field]) => [field, filters.get(name)])
    .filter(([, value]) => value);
  return cases.filter((each) =>
    wanted.every(([field, value]) => String(each[field]) === value) && words.every((word) => textOf(each).includes(word)));
}

function detailsOf(each) {
  const link = element("a", { href: hashOf({ case: each.address }) }, "Link to this case");
  const own = [["text", "Bound used", each.share], ["text", "Took", `${each.milliseconds} ms`]];
  const facts = [...own, ...(each.facts ?? LEFT_OUT)].filter((fact) => fact[2]).map(([shape, label, text]) =>
    element("div", { class: shape }, element("dt", {}, label), element("dd", {}, text)));
  return element("div", { class: "inside" }, element("dl", { class: "facts" }, ...facts), element("p", {}, link));
}

function rowOf(each) {
  const row = element("details", {}, element("summary", {},
    element("span", { class: "tag", "data-is": each.standing }, each.standing),
    element("span", { class: "title address" }, each.address),
    element("span", { class: "quiet note" }, each.note || (each.share && `${each.share} of the bound`))));
  row.ontoggle = () => {
    if (row.children.length === 1) row.append(detailsOf(each));
    enliven(row);
  };
  return row;
}

function extend(rows) {
  const shown = list.children.length;
  list.append(...matching.slice(shown, shown + rows).map(rowOf));
  more.hidden = list.children.length === matching.length;
  more.textContent = `Show more (${(matching.length - list.children.length).toLocaleString("en")} left)`;
  return list.children[shown]?.firstChild;
}

function show(filters) {
  matching = select(filters);
  list.replaceChildren();
  extend(FIRST_ROWS);
  const scope = filters.has("case") ? ", by its link" : filters.has("group") ? ", of one group" : "";
  count.textContent = filters.has("case") && !matching.length
    ? `This run has no case ${filters.get("case")}`
    : `${matching.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} cases${scope}`;
}

function followAddress() {
  // A hash without `=` names a section, and leaves the list as it is.
  if (location.hash && !location.hash.includes("=")) return;
  const filters = new URLSearchParams(location.hash.slice(1));
  for (const name of FIELDS) form.elements[name].value = filters.get(name) ?? "";
  show(filters);
  if (!location.hash) return;
  if (filters.has("case") && matching.length) list.firstChild.open = true;
  document.getElementById("cases").scrollIntoView();
  (list.querySelector("summary") ?? count).focus({ preventScroll: true });
}

function followForm() {
  const filters = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", filters.toString() ? hashOf(filters) : "#cases");
  show(filters);
}

function clear() {
  form.reset();
  followForm();
}

function move(step) {
  const rows = [...list.children];
  const next = rows.findIndex((row) => row.contains(document.activeElement)) + step;
  (next < 0 ? form.elements.q : rows[next]?.firstChild ?? extend(MORE_ROWS))?.focus();
}

form.oninput = followForm;
form.onsubmit = (event) => event.preventDefault();
more.onclick = () => extend(MORE_ROWS)?.focus();
document.getElementById("clear").onclick = clear;
addEventListener("hashchange", followAddress);

// A link to the view that is already open fires no `hashchange`.
document.addEventListener("click", (event) => event.target.closest("a")?.href === location.href && followAddress());

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const { key, target } = event;
  const typing = target.matches("input, select");
  const [searching, listing] = [target === form.elements.q, list.contains(target)];
  if (key === "Escape" && target.closest("#cases")) {
    clear();
    form.elements.q.focus();
  } else if (key === "/" && !searching) form.elements.q.focus();
  else if ((key === "j" && !typing) || (key === "ArrowDown" && (searching || listing)) || (key === "Enter" && searching)) move(1);
  else if (listing && (key === "k" || key === "ArrowUp")) move(-1);
  else return;
  event.preventDefault();
});

show(new URLSearchParams());
followAddress();
