// Building the page. Strings only ever become text nodes, so users' text cannot be markup.

const byId = (id) => document.getElementById(id);
// Flattens, and drops false, null and "", so that a child can be written `condition && node`.
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// el("p.muted", {title: "x"}, "text", child); the attributes may be left out.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ").trim();
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (value != null && value !== false) node.setAttribute(key, value);
    }
  }
  node.append(...present(children));
  return node;
}

// Changes only what differs, so a refresh disturbs neither focus nor selected text nor a click.
function fill(id, ...children) {
  const parent = byId(id);
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  patch(parent, el("div", children));
  if (focused && document.activeElement.dataset.key !== focused) {
    const moved = [...parent.querySelectorAll("a")].find((a) => a.dataset.key === focused);
    moved?.focus({ preventScroll: true });
  }
}

// Makes the children of `node` equal to those of `wanted`, keeping the nodes that it can.
function patch(node, wanted) {
  const children = [...wanted.childNodes];
  while (node.childNodes.length > children.length) node.lastChild.remove();
  children.forEach((child, i) => {
    const old = node.childNodes[i];
    if (!old) node.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.nodeName !== child.nodeName || child instanceof Text) old.replaceWith(child);
    else {
      for (const name of old.getAttributeNames()) {
        if (!child.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      patch(old, child);
    }
  });
}

// The first cell of each row names it.
function table(headings, rows) {
  const cells = ([name, ...rest]) => [
    el("th", { scope: "row" }, name),
    rest.map((c) => el("td", c)),
  ];
  return el(
    "table",
    headings &&
      el(
        "thead",
        el(
          "tr",
          headings.map((text) => el("th", { scope: "col" }, text)),
        ),
      ),
    el(
      "tbody",
      rows.map((row) => el("tr", cells(row))),
    ),
  );
}

const card = (title, ...body) => el("section.card", el("h3", title), el("div.scroll", body));
const badge = (level, text) => el(`span.badge.${level}`, text);
const note = (...text) => el("p.muted", text);

function notice(level, title, ...body) {
  return el(
    `div.notice.${level}`,
    el("strong", title),
    present(body).map((part) => el("p", part)),
  );
}
