// Puts the page together.

function themeButton() {
  const flip = () => {
    const root = document.documentElement;
    const dark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
  };
  return h("button.theme", { onclick: flip, "aria-label": "Switch between light and dark" }, "◐");
}

/** Following the link itself would take the view out of the address. */
function scrollToSection(event) {
  event.preventDefault();
  document.querySelector(event.currentTarget.hash).scrollIntoView();
}

const sections = [
  ["Verdict", verdictSection()],
  ["Reach", run.reach.rows.length > 0 && reachSection()],
  ["Diagnosis", casesToExplain.length > 0 && diagnosisSection()],
  ["Probes", run.probes.rows.length > 0 && probesSection()],
  ["Survivors", run.survivors.length > 0 && survivorsSection()],
  ["Test cases", run.testCases.length > 0 && testCasesSection()],
  ["Gates", run.gates.length > 0 && plotSection()],
  ["Mutants", allMutants.length > 0 && gridSection()],
  ["Score", run.score && scoreSection()],
  ["Source", run.sources.length + run.skipped.length > 0 && sourceSection()],
].filter(([, element]) => element);

document.body.append(
  h(
    "header.top",
    h(
      "div",
      h("b.brand", "EXL3 Lab"),
      run.project && h("span.project", run.project),
      h(
        "nav",
        { "aria-label": "Sections" },
        sections.map(([name, { id }]) => h("a", { href: `#${id}`, onclick: scrollToSection }, name)),
      ),
      themeButton(),
    ),
  ),
  h(
    "main",
    sections.map(([, element]) => element),
  ),
  h(
    "footer",
    run.command && [h("code", run.command), " · "],
    `seed ${run.seed} · source ${run.digest.slice(0, 12)} · EXL3 Lab ${run.version}`,
  ),
  drawer,
);

addEventListener("keydown", (event) => {
  if (event.key !== "/" || drawer.open || event.target.matches("input, select")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});
addEventListener("hashchange", openLink);
const isFiltered = FILTERS.some((key) => address().has(key));
document.getElementById(isFiltered ? "mutants" : location.hash.slice(1) || "top")?.scrollIntoView();
openLink();
