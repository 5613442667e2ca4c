// Every gate on one logarithmic scale of error ÷ tolerance, with its floor on a second.

/** Marks that would overlap stack up this high, and the rest hide behind them. */
const STACK = [0, -1, 1];
const SLOTS = 64;

const isPlotted = (mutant) =>
  ["caught", "missed", "waived", "harmless", "false-alarm"].includes(mutant.outcome) &&
  (mutant.outcome !== "waived" || mutant.case != null);
const hasFigure = (ratio) => ratio > 0 && !isInfinite(ratio);
const power = (exponent) =>
  Math.abs(exponent) <= 2 ? String(10 ** exponent) : ["10", h("sup", String(exponent).replace("-", "−"))];
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

/** Places ratios from 0 to 100. Greens with no error have a column on the left, and reds that no ratio explains one on the right. */
function ratioScale() {
  const logs = [...allMutants.filter(isPlotted), ...run.gates.map((gate) => gate.baseline)]
    .filter(({ ratio }) => hasFigure(ratio))
    .map(({ ratio }) => Math.log10(ratio));
  const low = Math.max(Math.floor(logs.reduce((a, b) => Math.min(a, b), -2)), -8);
  const high = Math.min(Math.ceil(logs.reduce((a, b) => Math.max(a, b), 2)), 8);
  const at = (exponent) => 8 + (80 * (clamp(exponent, low, high) - low)) / (high - low);
  const step = high - low > 10 ? 2 : 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, index) => low + index).filter((tick) => tick % step === 0);
  return {
    at,
    ticks,
    place: (ratio, red) => (hasFigure(ratio) && (ratio > 1 || !red) ? at(Math.log10(ratio)) : red ? 95.5 : 2.5),
  };
}

const floorAt = (floor) => (100 * (clamp(Math.log10(floor), -5, 3) + 5)) / 8;
const placed = (selector, left, ...content) => h(selector, { style: `left: ${left}%` }, content);

function plotSection() {
  const scale = ratioScale();
  const withFloors = run.gates.some((gate) => gate.floor);
  // Blind gates come first, where they stand beside the sharp ones.
  const worst = (gates) => gates.map((gate) => gate.verdict).sort(bySeverity)[0];
  const groups = [...gatesByName.values()].sort((a, b) => bySeverity(worst(a), worst(b)));
  const rows = groups.map((gates) =>
    h(
      "div.plot-gate",
      gates.map((gate, index) => plotRow(gate, index, scale, withFloors)),
    ),
  );
  arrowKeys(rows.flatMap((group) => [...group.children]).map((row) => [...row.querySelectorAll("button")]));
  const tolerance = placed("b.tick", scale.at(0), "tolerance");
  // On a phone, these would run into the words beside them.
  const isMinor = (tick) => [2.5, scale.at(0), 95.5].some((word) => Math.abs(scale.at(tick) - word) < 14);
  const key = (look, label) => h("span", h(`span.mark.${look}`), label);
  return section(
    "gates",
    "How sharp is each gate?",
    "A sharp gate has its baseline left of the tolerance, and every mutant far to the right." +
      (withFloors ? " Its floor is the smallest relative error that turns it red." : ""),
    h(
      "div.card",
      h(
        `div.plot${withFloors ? ".with-floors" : ""}`,
        h(
          "div.plot-row.axis",
          h("div.axis-name", "error ÷ tolerance"),
          h(
            "div.track",
            placed("span.tick", 2.5, "none"),
            placed("span.tick", 95.5, "other"),
            scale.ticks.map((tick) =>
              tick ? placed(isMinor(tick) ? "span.tick.minor" : "span.tick", scale.at(tick), power(tick)) : tolerance,
            ),
          ),
          withFloors &&
            h(
              "div.floor",
              h(
                "div.bar",
                [
                  [1e-3, "0.1%"],
                  [1, "100%"],
                ].map(([x, label]) => placed("span.tick", floorAt(x), label)),
              ),
              h("b", "floor"),
            ),
        ),
        rows,
        h(
          "div.key",
          key("baseline", "baseline"),
          key("caught", "caught"),
          key("missed", "missed or false alarm"),
          key("harmless", "harmless rewrite"),
          allMutants.some((mutant) => mutant.outcome === "waived") && key("waived", "waived"),
          key("caught.several", "several mutants"),
          withFloors && h("span", "–: the floor was not measured"),
          h("span", "none: no error, or none measured"),
          h("span", "other: red by a fault, NaN, a race or an exact check"),
        ),
      ),
    ),
  );
}

function plotRow(gate, index, scale, withFloors) {
  const { baseline } = gate;
  const worst = baseline.cases.find((c) => c.ratio != null && c.ratio === baseline.ratio);
  const measure =
    worst &&
    [worst.metric, worst.max, worst.rms]
      .filter((d) => d?.tolerance != null)
      .sort((a, b) => b.error / b.tolerance - a.error / a.tolerance)[0];
  const name = h(
    "button.gate-name",
    { onclick: () => openGate(gate), "aria-label": `${gateTitle(gate)}: ${gate.verdict}` },
    glyph(gate.verdict),
    h(
      "span",
      index === 0 && h("b", gate.name, gate.control && [" ", tag("control")]),
      h(
        "small",
        severalDevices && `${gate.deviceLabel} · `,
        measure ? `error ${number(measure.error)} of ${number(measure.tolerance)}` : `baseline ${baseline.status}`,
      ),
    ),
  );
  const label = `baseline of ${gateTitle(gate)}: ${baseline.status} ${times(baseline.ratio)}`;
  return h(
    "div.plot-row",
    name,
    h(
      "div.track",
      { style: `--limit: ${scale.at(0)}%` },
      scale.ticks.map((tick) => placed(tick ? "i.rule" : "i.limit", scale.at(tick))),
      baseline.status !== "not-run" &&
        h("button.mark.baseline", {
          style: `left: ${scale.place(baseline.ratio, baseline.status === "red")}%`,
          title: label,
          "aria-label": label,
          onclick: () => openGate(gate),
        }),
      mutantMarks(gate, scale),
    ),
    withFloors &&
      h(
        "div.floor",
        h(
          "div.bar",
          gate.floor &&
            h(`i.${gate.floor.value >= 1 ? "bad" : "good"}`, {
              style: `width: ${Math.max(floorAt(gate.floor.value), 2)}%`,
            }),
          placed("i.rule", floorAt(1e-3)),
          placed("i.limit", floorAt(1)),
        ),
        h("span", gate.floor?.text ?? "–"),
      ),
  );
}

function mutantMarks(gate, scale) {
  const mutants = gate.mutants.filter(isPlotted).sort((a, b) => bySeverity(a.outcome, b.outcome));
  const left = (mutant) => scale.place(mutant.ratio, mutant.case?.status === "red");
  const origin = scale.place(gate.baseline.ratio, false);
  const slots = [...groupBy(mutants, (mutant) => Math.round((left(mutant) * SLOTS) / 100))].sort(([a], [b]) => a - b);
  const marks = slots.map(([, slot]) => {
    const levels = Math.abs(left(slot[0]) - origin) < 100 / SLOTS ? STACK.slice(1) : STACK;
    return levels
      .slice(0, slot.length)
      .map((level, index) =>
        mark(
          index === levels.length - 1 ? slot.slice(index) : [slot[index]],
          `left: ${left(slot[index])}%; --level: ${level}`,
        ),
      );
  });
  if (mutants.length !== 1) return marks;
  // A lone mutant has room for its name, and for a line that shows how far it moved the error.
  const [mutant] = mutants;
  const span = `left: ${Math.min(origin, left(mutant))}%; width: ${Math.abs(left(mutant) - origin)}%`;
  return [
    h(`i.travel.${LOOKS[mutant.outcome][0]}`, { style: span }),
    marks,
    placed("span.caption", clamp(left(mutant), 18, 82), h("b", mutant.name), ` ${mutant.outcome}`),
  ];
}

/** One mark, for a mutant and any that hide behind it. */
function mark(mutants, style) {
  const [first] = mutants;
  const several = mutants.length > 1;
  const label = several
    ? `${count(mutants.length, "mutant")} near ${times(first.ratio) || first.name}`
    : describe(first);
  const open = several
    ? listPanel(`Under ${gateTitle(first.gate)}`, label, () => mutantList(mutants, (m) => m.name))
    : () => openMutant(first);
  return h(`button.mark.${first.outcome === "false-alarm" ? "missed" : first.outcome}${several ? ".several" : ""}`, {
    style,
    title: label,
    "aria-label": label,
    onclick: open,
  });
}
