// The mutated files, with a mark on each line that has mutants.

const sourceBody = h("div.code.source", { tabindex: 0, "aria-label": "Source" });
const sourceFiles = h("ul.files");

/** For each file and line, its mutants. */
const mutantsByLine = new Map(run.sources.map(({ file }) => [file, new Map()]));
for (const mutant of allMutants) {
  for (const { file, line } of mutant.sites) {
    const lines = mutantsByLine.get(file);
    if (lines && !lines.has(line)) lines.set(line, new Set());
    lines?.get(line).add(mutant);
  }
}

/** The worst outcome on a line. A control's counts only where there is no other. */
function lineOutcome(mutants) {
  const counted = [...mutants].filter((mutant) => mutant.gate.counts);
  const outcomes = (counted.length ? counted : [...mutants]).map((mutant) => mutant.outcome);
  return (
    ["false-alarm", "missed", "uncovered", "caught"].find((o) => outcomes.includes(o)) ?? outcomes.sort(bySeverity)[0]
  );
}

function sourceSection() {
  const files = run.sources
    .map(({ file }) => {
      const marks = groupBy([...mutantsByLine.get(file).values()], lineOutcome);
      const lines = (outcome) => marks.get(outcome)?.length ?? 0;
      return { file, lines, rank: (lines("missed") + lines("uncovered")) * 1e6 + marks.size };
    })
    .sort((a, b) => b.rank - a.rank);
  fill(
    sourceFiles,
    files.map(({ file, lines }) =>
      h(
        "li",
        h(
          "button",
          { value: file, title: file, onclick: () => showSource(file) },
          h("span.name", file.split("/").pop()),
          ["missed", "uncovered", "caught"]
            .filter(lines)
            .map((outcome) =>
              h(
                "small",
                { "aria-label": `${count(lines(outcome), "line")} ${outcome}` },
                glyph(outcome),
                lines(outcome),
              ),
            ),
        ),
      ),
    ),
  );
  if (files.length) showSource(files[0].file);
  const place = ({ file, line, end_line }) => h("code", `${file}:${line}${end_line > line ? `–${end_line}` : ""}`);
  return section(
    "source",
    "Source",
    [
      "Lines are marked ",
      badge("caught"),
      " ",
      badge("missed"),
      " or ",
      badge("uncovered"),
      ". A faded line had no mutant tried, so nothing is known of it.",
      run.sample && h("b", ` This is a sample: ${run.sample.taken} of ${run.sample.of} automatic mutants.`),
    ],
    files.length > 0 && h("div.card.flush.browser", sourceFiles, sourceBody),
    run.skipped.length > 0 &&
      h(
        "details.card",
        h("summary", `Left alone: ${count(run.skipped.length, "region")}`),
        table(
          ["Where", "Why"],
          run.skipped.map(({ site, why }) => [place(site), why]),
        ),
      ),
  );
}

function showSource(file, wanted) {
  const marks = mutantsByLine.get(file);
  const skipped = run.skipped.filter(({ site }) => site.file === file);
  const lines = highlight(file, run.sources.find((source) => source.file === file).text).map((pieces, index) => {
    const line = index + 1;
    const mutants = [...(marks.get(line) ?? [])].sort((a, b) => bySeverity(a.outcome, b.outcome));
    const outcome = mutants.length > 0 && lineOutcome(mutants);
    const unread = skipped.some(({ site }) => site.line <= line && line <= site.end_line);
    const label = `line ${line}: ${outcome}, ${count(mutants.length, "result")}`;
    const open =
      mutants.length > 1 ? listPanel(file, `Line ${line}`, () => mutantList(mutants, withGate)) : () => openMutant(mutants[0]);
    return h(
      `div.line${outcome ? `.${LOOKS[outcome][0]}` : unread ? ".skipped" : ".untried"}`,
      h("span.number", line),
      h("span.sign", outcome && h("button", { title: label, "aria-label": label, onclick: open }, glyph(outcome))),
      h("code", pieces),
    );
  });
  fill(sourceBody, h("div.lines", h("div.file", file), lines));
  arrowKeys(lines.map((line) => [...line.querySelectorAll("button")]));
  for (const button of sourceFiles.querySelectorAll("button"))
    button.setAttribute("aria-pressed", button.value === file);
  const target = lines[wanted - 1] ?? sourceBody.querySelector(".line.bad") ?? sourceBody.querySelector(".line.good");
  requestAnimationFrame(() => {
    sourceBody.scrollTop = (target?.offsetTop ?? 0) - 160;
    if (wanted) target?.querySelector("button")?.focus();
  });
}

function sourceLink(site) {
  const show = () => {
    drawer.close();
    showSource(site.file, site.line);
    document.getElementById("source").scrollIntoView();
  };
  return mutantsByLine.has(site?.file) && h("button.more", { onclick: show }, "Show in the source");
}
