// Highlighted source, diffs and commands.

const KEYWORDS = `alignas and as asm auto break case class const constexpr continue def default do elif else enum
  extern false fn for from if impl import in inline let loop match mod mut namespace not nullptr or pub return self
  sizeof static static_assert struct switch template true typedef typename unsafe use using volatile while`;
const TYPES = String.raw`void|bool|char|short|long|unsigned|double|(?:u?int|float|half)\d?|\w+_t|[uif](?:8|16|32|64|size)`;

function tokenPattern(file) {
  const comment = /\.(py|sh|toml|cmake)$/.test(file) ? "#.*" : String.raw`//.*|/\*[^]*?(?:\*/|$(?![^]))`;
  const kinds = {
    comment,
    string: String.raw`"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'`,
    macro: String.raw`^[ \t]*#[ \t]*\w+|\b__\w+|\b(?:threadIdx|blockIdx|blockDim|gridDim)\b`,
    keyword: String.raw`\b(?:${KEYWORDS.split(/\s+/).join("|")})\b`,
    type: String.raw`\b(?:${TYPES})\b`,
    number: String.raw`\b\d[\w.]*`,
  };
  return new RegExp(
    Object.entries(kinds)
      .map(([kind, pattern]) => `(?<${kind}>${pattern})`)
      .join("|"),
    "gm",
  );
}

/** For each line, its pieces of text and highlighted spans. */
function highlight(file, text) {
  const lines = [[]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      if (part) lines.at(-1).push(kind ? h(`span.t-${kind}`, part) : part);
    });
  let end = 0;
  for (const match of text.matchAll(tokenPattern(file))) {
    add(text.slice(end, match.index));
    add(
      match[0],
      Object.keys(match.groups).find((kind) => match.groups[kind] != null),
    );
    end = match.index + match[0].length;
  }
  add(text.slice(end).replace(/\n$/, ""));
  return lines;
}

function diffView(diff) {
  let file = "";
  let lineNumber = 0;
  const rows = diff
    .replace(/\n$/, "")
    .split("\n")
    .map((line, index, lines) => {
      const isNewFile = line.startsWith("+++ ") && lines[index - 1]?.startsWith("--- ");
      if (line.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ")) return null;
      if (isNewFile) return h("div.file", (file = line.slice(4).replace(/^b\//, "")));
      const hunk = /^@@ -(\d+)/.exec(line);
      if (hunk) {
        lineNumber = +hunk[1];
        return lines[index - 1]?.startsWith("+++ ") ? null : h("div.gap", "⋯");
      }
      const kind = { "+": "added", "-": "removed", " ": "same" }[line[0]];
      if (!kind) return h("div.gap", line);
      return h(
        `div.line.${kind}`,
        h("span.number", kind === "added" ? "" : lineNumber++),
        h("span.sign", line[0]),
        h("code", highlight(file, line.slice(1))),
      );
    });
  return h("div.code.diff", { tabindex: 0 }, h("div.lines", rows));
}

function commandView(command) {
  const code = h("code", command);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    target.textContent =
      (await navigator.clipboard?.writeText(command).then(
        () => "Copied",
        () => null,
      )) ?? "Selected";
  };
  return h("div.command", code, h("button", { onclick: copy }, "Copy"));
}

const logView = (log, open) => h("details", { open }, h("summary", "Log"), h("pre.log", { tabindex: 0 }, log));
