// Which kernels the tests can see: a row for each, with the outcomes of its probes.

function probesSection() {
  const cell = (name) => {
    if (name == null) return "–";
    const [mutant] = [...mutantsByName.get(name)].sort((a, b) => bySeverity(a.outcome, b.outcome));
    return h("button", { onclick: () => openMutant(mutant), "aria-label": describe(mutant) }, badge(mutant.outcome));
  };
  return section(
    "probes",
    "Which kernels can the tests see?",
    "Each kernel's stored outputs were doubled, made NaN, and left unwritten.",
    h(
      "div.card",
      table(
        run.probes.headings,
        run.probes.rows.map(({ kernel, mutants, remark }) => [h("code", kernel), ...mutants.map(cell), remark]),
      ),
    ),
  );
}
