// Strings become text nodes, so nothing from the record is ever parsed as markup.
function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function picture(packed) {
  const [rows, columns, hex] = packed.split(" ");
  const bits = BigInt(`0x${hex}`).toString(2).padStart(rows * columns, "0");
  const side = columns > 24 || rows > 8 ? 6 : 10;
  const cells = [...bits].map((bit) => element("i", bit === "1" ? { class: "wrong" } : {}));
  const label = "Where the wrong elements lie: the last axis runs across, and a cell may stand for a block";
  const style = `grid-template-columns: repeat(${columns}, minmax(0, ${side}px))`;
  return element("span", { class: "cells", role: "img", "aria-label": label, title: label, style }, ...cells);
}

function copyable(text) {
  const code = element("code", {}, text);
  const button = element("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  };
  button.onblur = () => (button.textContent = "Copy");
  return element("div", { class: "copyable" }, code, button);
}

const FORMS = {
  picture,
  command: copyable,
  script: (text) => element("details", {}, element("summary", {}, "Stand-alone Python"), copyable(text)),
  file: (text) => element("a", { href: `./${text.split("/").map(encodeURIComponent).join("/")}` }, text),
};

function enliven(root) {
  for (const [form, build] of Object.entries(FORMS)) {
    for (const fact of root.querySelectorAll(`.facts > .${form}:not(.live) > dd`)) {
      fact.replaceChildren(build(fact.textContent));
      fact.parentNode.classList.add("live");
    }
  }
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

// What is folded away is drawn when it is opened.
document.addEventListener("toggle", (event) => event.target.open && enliven(event.target), true);
document.querySelectorAll("details[open], .card:not(details)").forEach(enliven);
addEventListener("hashchange", openTarget);
openTarget();
