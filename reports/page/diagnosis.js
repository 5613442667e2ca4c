// What is probably wrong with code whose cases are red, and where in the output the error lies.

/** Red cases that have a picture or a diagnosis, and declined ones. */
const casesToExplain = run.gates.flatMap((gate) =>
  gate.baseline.cases.filter((c) => c.declined || (c.status === "red" && (c.diagnosis || c.heat_map))).map((c) => ({ gate, c })),
);

function diagnosisSection() {
  const title = ({ c }) => {
    if (c.declined) return `Declined: ${c.declined}`;
    return c.diagnosis ? `Probably ${c.diagnosis}` : "No known fault explains these";
  };
  const rank = ([{ c }]) => (c.declined ? 2 : c.diagnosis ? 0 : 1);
  const groups = [...groupBy(casesToExplain, title)].sort(([, a], [, b]) => rank(a) - rank(b) || b.length - a.length);
  const gates = new Set(casesToExplain.map(({ gate }) => gate));
  const all = [...gates].reduce((sum, gate) => sum + gate.baseline.cases.length, 0);
  const item = ({ gate, c }) =>
    h(
      "li",
      h(
        "button.item",
        { onclick: listPanel(`Case of ${gateTitle(gate)}`, c.name, () => caseView(c)) },
        badge(c.status, c.declined ? "declined" : times(c.ratio) || c.reason),
        h("span", h("b", c.name), !c.declined && h("span.text", c.detail)),
      ),
    );
  const card = ([heading, cases]) => {
    const pictured = cases.find(({ c }) => c.heat_map?.rows.length)?.c;
    return h(
      "div.card.diagnosis",
      h("h3", heading, h("small", ` ${cases.length} of ${count(all, "case")}`)),
      h("div", someOf(h("ul.items"), cases, item, 4)),
      pictured && h("div", heatMapView(pictured.heat_map), h("small", `In ${pictured.name}`)),
    );
  };
  const question = casesToExplain.every(({ c }) => c.declined) ? "Which cases were declined?" : "What is probably wrong?";
  return section("diagnosis", question, null, groups.map(card));
}
