// Test cases against mutants, from the JUnit that the tests wrote.

function testCasesSection() {
  const cases = [...run.testCases].sort((a, b) => a.caught.length - b.caught.length);
  const row = ({ gate: index, name, caught }) => {
    const gate = run.gates[index];
    const mutants = caught.map((name) => mutantsByName.get(name).find((mutant) => mutant.gate === gate));
    const show = listPanel(gateTitle(gate), name, () => mutantList(mutants, (mutant) => mutant.name));
    return h(
      "tr",
      h("td", h("code", name)),
      h("td", gateTitle(gate)),
      h("td", caught.length ? h("button.more", { onclick: show }, count(caught.length, "mutant")) : badge("blind", "nothing")),
      h("td.num", mutants.filter((mutant) => mutant.caught_by.length === 1).length || ""),
    );
  };
  const listing = table(["Test case", "Gate", "Caught", ["Alone"]], []);
  const [, more] = someOf(listing.querySelector("tbody"), cases, row, 30);
  return section(
    "test-cases",
    "Test cases",
    "The mutants that made each case fail, and how many of them no other case of its gate saw. A mutant that one gate has caught is not run under the others, and a crash may leave no report.",
    h("div.card", listing, more),
  );
}
