// The panel that tells all about one mutant or one baseline.

const NO_PANEL = { gate: null, device: null, mutant: null, list: null };

const drawer = h("dialog.drawer", {
  "aria-labelledby": "drawer-title",
  onclick: (event) => event.target === drawer && drawer.close(),
  onclose: () => drawer.open || setAddress(NO_PANEL, true),
});

/** What opens each list, by its key in the address. */
const lists = new Map();

/** Gives what opens a panel that is neither a mutant nor a gate. `content` is called only then. */
function listPanel(kind, title, content) {
  const list = `${kind}: ${title}`;
  lists.set(list, () => openDrawer({ list }, kind, title, content()));
  return lists.get(list);
}

/** Shows the panel that the address names, or none. */
function openLink() {
  const keys = address();
  const [name, mutant] = [keys.get("gate"), keys.get("mutant")];
  const fit = (gate) => 2 * gate.mutants.some((own) => own.name === mutant) + (gate.device === +keys.get("device"));
  // An automatic mutant is listed under whichever gate decided it.
  const holders = [...(gatesByName.get(name) ?? []), ...(mutantsByName.get(mutant) ?? []).map((own) => own.gate)];
  const [gate] = holders.sort((a, b) => fit(b) - fit(a));
  if (lists.has(keys.get("list"))) lists.get(keys.get("list"))();
  else if (name == null && mutant == null) drawer.close();
  else if (gate && (mutant == null || fit(gate) > 1)) openFinding(gate, mutant == null ? [] : [mutant]);
  else {
    const absence = h("div.callout.warn", h("p.why", `This run has no such ${mutant == null ? "gate" : "mutant"}.`));
    openDrawer({ gate: name, mutant }, "Not in this run", mutant ?? name, absence);
  }
}

function openFinding(gate, names) {
  const mutants = names.flatMap((name) => mutantUnder(gate, name) ?? []);
  if (mutants.length === 0) openGate(gate);
  else if (mutants.length === 1) openMutant(mutants[0]);
  else listPanel(gateTitle(gate), count(mutants.length, "mutant"), () => mutantList(mutants, withGate))();
}

/** `link` holds the keys of its address. */
function openDrawer(link, kind, title, ...content) {
  const isNamedAlready = address().has("gate") || address().has("mutant");
  setAddress({ ...NO_PANEL, ...link }, !isNamedAlready);
  const close = h("button.close", { onclick: () => drawer.close(), "aria-label": "Close" }, "Esc ✕");
  fill(
    drawer,
    h("div.sheet", h("header", h("div", h("p.eyebrow", kind), h("h2", { id: "drawer-title" }, title)), close), content),
  );
  if (!drawer.open) drawer.showModal();
  drawer.scrollTop = 0;
  close.focus();
}

const part = (title, ...content) => h("div.part", h("h3", title), content);

function openMutant(mutant) {
  const others = mutantsByName.get(mutant.name).filter((other) => other !== mutant);
  openDrawer(
    { gate: mutant.gate.name, device: mutant.gate.device, mutant: mutant.name },
    `Mutant under ${gateTitle(mutant.gate)}`,
    mutant.name,
    h(
      "p.about",
      mutant.about,
      " ",
      [mutant.class, mutant.operator, mutant.harmless && "harmless rewrite"].filter(Boolean).map(tag),
    ),
    h(`div.callout.${LOOKS[mutant.outcome][0]}`, badge(mutant.outcome), h("p.why", sentence(mutant.why))),
    mutant.differs &&
      h(
        "div.callout.differs",
        h("b", "≠ Devices disagree"),
        h(
          "p",
          twins(mutant)
            .map((twin) => `${twin.outcome} on ${twin.gate.deviceLabel}`)
            .join(", "),
        ),
      ),
    mutant.advice && h("p.advice", h("b", "What to change: "), mutant.advice),
    mutant.diff && part("Change", diffView(mutant.diff), sourceLink(mutant.sites[0])),
    mutant.case &&
      part(mutant.case.status === "red" ? "The case that turned red" : "The closest case", caseView(mutant.case)),
    mutant.command && part("Repeat it", commandView(mutant.command)),
    others.length > 0 &&
      part(
        "The same mutant elsewhere",
        mutantList(others, (other) => gateTitle(other.gate)),
      ),
    mutant.log && logView(mutant.log, mutant.outcome === "unviable"),
  );
}

function mutantList(mutants, name) {
  return someOf(
    h("ul.items"),
    mutants,
    (mutant) =>
      h(
        "li",
        h(
          "button.item",
          { onclick: () => openMutant(mutant) },
          badge(mutant.outcome),
          h("span", h("b", name(mutant)), h("span.text", mutant.why)),
        ),
      ),
    30,
  );
}

function openGate(gate) {
  const { baseline } = gate;
  const bound = (d) => d && `${number(d.error ?? "nan")} of ${number(d.tolerance)}`;
  const measures = Object.entries(MEASURES).filter(([key]) => baseline.cases.some((c) => c[key]));
  const red = baseline.cases.filter((c) => c.status === "red").slice(0, 3);
  openDrawer(
    { gate: gate.name, device: gate.device },
    gate.control ? "Control gate, known to be blind" : "Gate",
    gateTitle(gate),
    h("p.about", gate.about),
    h(
      `div.callout.${LOOKS[baseline.status][0]}`,
      badge(baseline.status, `baseline ${baseline.status}`),
      h("p.why", sentence(baseline.why)),
    ),
    gate.floor && h("p", h("b", `Floor ${gate.floor.text}`), ": the smallest relative error that turns this gate red."),
    gate.advice && h("p", gate.advice),
    red.map((c) => part("A red case", caseView(c))),
    baseline.cases.length > 0 &&
      part(
        "Cases, with error and tolerance",
        table(
          ["Case", "Status", ["Ratio"], ...measures.map(([, label]) => [label]), ["Time"]],
          baseline.cases.map((c) => [
            c.name,
            badge(c.status),
            times(c.ratio),
            ...measures.map(([key]) => bound(c[key])),
            duration(c.seconds),
          ]),
        ),
      ),
    baseline.kernels.length > 0 &&
      part(
        "Kernels launched",
        h(
          "p.kernels",
          baseline.kernels.map((name) => h("code", name)),
        ),
      ),
    baseline.log && logView(baseline.log, baseline.status !== "green"),
  );
}

const MEASURES = { rms: "Relative RMS", max: "Worst element", metric: "Printed metric" };

function caseView(c) {
  const ratio = (d) =>
    d.error == null || d.tolerance == null ? null : d.error && Math.min(d.error / d.tolerance, Number.MAX_VALUE);
  const rows = Object.entries(MEASURES)
    .filter(([key]) => c[key])
    .map(([key, label]) => [label, number(c[key].error ?? "nan"), number(c[key].tolerance), times(ratio(c[key]))]);
  const value = (label, text) => h("div", h("dt", label), h("dd", text));
  return [
    h("p", h("code", c.name), " ", c.reason && tag(c.reason)),
    c.detail && h("pre.log", c.detail),
    rows.length > 0 && table(["Measure", ["Error"], ["Tolerance"], ["Ratio"]], rows),
    c.worst &&
      h(
        "dl.worst",
        value("Worst element", `[${c.worst.index.join(", ")}]`),
        value("Computed", number(c.worst.actual, 7)),
        value("Expected", number(c.worst.expected, 7)),
      ),
    c.heat_map?.rows.length > 0 && heatMapView(c.heat_map),
  ];
}

/** Blocks beyond the tolerance carry a number as well as a colour. */
function heatMapView({ shape, rows }) {
  const block = (level) => {
    const beyond = level >= "5" && level <= "9";
    const name = level === "!" ? "nan" : /\d/.test(level) ? level : "none";
    return h(`span.heat-${name}`, level === "!" ? "!" : beyond ? level - 4 : "");
  };
  const blocks = rows.join("");
  const beyond = blocks.replace(/[^5-9!]/g, "").length;
  const summary = `${shape[0]} × ${shape[1]} elements; ${beyond} of ${count(blocks.length, "block")} beyond the tolerance`;
  const key = [
    [".", "exact"],
    ["3", "within"],
    ["5", "to 10×"],
    ["6", "100×"],
    ["7", "1000×"],
    ["8", "10⁴×"],
    ["9", "more"],
    ["!", "NaN"],
  ];
  return h(
    "figure.heat",
    h("figcaption", h("b", "Where the error lies"), ` ${summary}`),
    h(
      "div.blocks",
      { role: "img", "aria-label": summary, style: `--columns: ${rows[0].length}` },
      [...blocks].map(block),
    ),
    h(
      "div.key",
      key.map(([level, label]) => h("span", block(level), label)),
    ),
  );
}
