// The score of the automatic mutants.

function scoreSection() {
  const { all, without_fault, by_operator, by_reason } = run.score;
  const shown = SEVERITY.filter((outcome) => all.outcomes[outcome]);
  const meter = (x, label) =>
    h("span.meter", h("span.bar", h("i.good", { style: `width: ${100 * (x ?? 0)}%` })), label);
  const row = (name, tally) => [
    name,
    meter(tally.share, share(tally.share)),
    ...shown.map((outcome) => tally.outcomes[outcome] ?? ""),
  ];
  const operators = Object.entries(by_operator).sort(([, a], [, b]) => (a.share ?? 2) - (b.share ?? 2));
  const reasons = Object.entries(by_reason).sort(([, a], [, b]) => b - a);
  return section(
    "score",
    "Automatic mutants",
    "The score is the share caught, of those that compiled to different code, could run, and are not waived. Each counts once.",
    h(
      "div.score",
      h(
        "div.card",
        table(
          ["Operator", "Score", ...shown.map((outcome) => [outcome])],
          [
            row(h("b", "All"), all),
            row(h("b", "Ran without a fault"), without_fault),
            ...operators.map(([name, tally]) => row(name, tally)),
          ],
        ),
      ),
      reasons.length > 0 &&
        h(
          "div.card",
          table(
            ["Caught by", "Mutants"],
            reasons.map(([reason, n]) => [reason, meter(n / reasons[0][1], n)]),
          ),
        ),
    ),
  );
}
