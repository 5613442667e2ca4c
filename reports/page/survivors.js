// The mutants that got past: the changes that would catch the most, and the functions that they lie in.

const membersOf = (group) => group.members.map(([gate, name]) => mutantUnder(run.gates[gate], name));

function groupOpener(kind, title, group) {
  if (group.members.length === 1) return () => openMutant(membersOf(group)[0]);
  return listPanel(kind, title, () => mutantList(membersOf(group), withGate));
}

function changesCard() {
  const item = (change) =>
    h(
      "li",
      h(
        "button.item",
        { onclick: groupOpener("Would be caught", change.text, change) },
        h("span.badge.info", `+ ${count(change.size, "mutant")}`),
        h("span", change.text),
      ),
    );
  return h("div.card", { id: "changes" }, h("h2", "What would catch the most"), h("ul.items", run.changes.map(item)));
}

function survivorsSection() {
  const item = (group) => {
    const outcomes = groupBy(membersOf(group), (mutant) => mutant.outcome);
    const distinct = (mutants) => new Set(mutants.map((mutant) => mutant.name)).size;
    const title = group.function ?? group.file;
    return h(
      "li",
      h(
        "button.item",
        { onclick: groupOpener(`Survivors in ${group.file}`, title, group) },
        h("span.badge.bad", count(group.size, "mutant")),
        h(
          "span",
          h("b", title),
          group.function && ` in ${group.file}`,
          h("span.text", [...outcomes].map(([outcome, mutants]) => `${distinct(mutants)} ${outcome}`).join(", ")),
        ),
      ),
    );
  };
  return section(
    "survivors",
    "Where did faults get past?",
    "Missed and uncovered mutants, by function.",
    h("div.card", someOf(h("ul.items"), run.survivors, item, 8)),
  );
}
