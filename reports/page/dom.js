// Building elements. Text only ever enters as text nodes and attribute values, so it stays text.

/** h("a.big", {href, onclick}, ...children). Children may nest, and null or false ones are dropped. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (attributes?.constructor !== Object) return fill(element, attributes, children);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

function section(id, title, lead, ...children) {
  return h(
    "section",
    { id, "aria-labelledby": `${id}-title` },
    h("h2", { id: `${id}-title` }, title),
    lead && h("p.lead", lead),
    children,
  );
}

/** A table whose columns are [heading, isNumber] pairs or plain headings. */
function table(columns, rows) {
  const numeric = (index) => (Array.isArray(columns[index]) ? ".num" : "");
  return h(
    "div.scroll",
    h(
      "table.plain",
      h(
        "thead",
        h(
          "tr",
          columns.map((column, index) => h(`th${numeric(index)}`, { scope: "col" }, column)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            row.map((cell, index) => h(`td${numeric(index)}`, cell)),
          ),
        ),
      ),
    ),
  );
}

/** The first few items, and a button that adds more. */
function someOf(list, items, render, first) {
  let shown = 0;
  const more = h("button.more", { onclick: () => add(100).querySelector("button")?.focus() });
  function add(count) {
    const added = items.slice(shown, (shown += count)).map(render);
    list.append(...added);
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    more.hidden = shown >= items.length;
    return added[0];
  }
  add(first);
  return [list, more];
}

/** Makes rows of buttons one stop for Tab, with the arrow keys moving among them. */
function arrowKeys(rows) {
  rows = rows.filter((row) => row.length);
  rows.forEach((row, y) =>
    row.forEach((button, x) => {
      button.tabIndex = x + y ? -1 : 0;
      button.onkeydown = (event) => {
        const within = (other) => other?.[Math.min(x, other.length - 1)];
        const moves = {
          ArrowLeft: row[x - 1],
          ArrowRight: row[x + 1],
          ArrowUp: within(rows[y - 1]),
          ArrowDown: within(rows[y + 1]),
          Home: row[0],
          End: row.at(-1),
        };
        if (!(event.key in moves)) return;
        event.preventDefault();
        const next = moves[event.key];
        if (!next) return;
        for (const other of rows.flat()) other.tabIndex = other === next ? 0 : -1;
        next.focus();
      };
    }),
  );
}

const isInfinite = (x) => Math.abs(x) === Number.MAX_VALUE;

function number(x, digits = 3) {
  if (x == null) return "–";
  if (typeof x === "string") return { nan: "NaN", inf: "∞", "-inf": "−∞" }[x];
  if (isInfinite(x)) return "∞";
  const size = Math.abs(x);
  if (size && (size < 0.01 || size >= 1e5)) {
    return x.toExponential(digits > 3 ? digits - 1 : 1).replace(/\.?0*e\+?/, "e");
  }
  if (size >= 100 && digits <= 3) return x.toFixed(0);
  // Rounding must not carry a ratio onto the line between green and red.
  return String(+x.toPrecision(Math.abs(size - 1) < 0.005 ? 7 : size < 1 && digits <= 3 ? 2 : digits));
}

const times = (ratio) => (ratio == null ? "" : isInfinite(ratio) ? "∞" : `${number(ratio)}×`);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const share = (x) => (x == null ? "–" : `${Math.floor(x * 1000 + 1e-9) / 10}%`);
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}
