// The gate × mutant grid, its filters and its pages.

const PAGE = 50;
/** With more columns than this, cells are only a symbol. */
const ROOMY_COLUMNS = 6;

/** The keys of the address that hold the view. */
const FILTERS = ["text", "under", "kind", "outcomes", "differs", "page"];

function filterInAddress() {
  const [text, under, kind, outcomes, differs, page] = FILTERS.map((key) => address().get(key) ?? "");
  return { text, under, kind, outcomes: outcomes.split(",").filter(Boolean), differs: !!differs, page: +page | 0 };
}

function gridSection() {
  const [rows, card, body] = [gridRows(), h("div.card.flush"), h("div")];
  let filter;
  const show = (change) => {
    Object.assign(filter, { page: 0 }, change);
    const words = filter.text.toLowerCase().split(/\s+/);
    const kept = rows.filter((row) => row.mutants.some((mutant) => matches(mutant, words, filter)));
    filter.page = clamp(filter.page, 0, Math.max(Math.ceil(kept.length / PAGE) - 1, 0));
    setAddress({ ...filter, outcomes: filter.outcomes.join(), page: filter.page || null });
    fill(body, gridPage(kept, filter, show));
  };
  const follow = () => {
    if (JSON.stringify(filter) === JSON.stringify(filterInAddress())) return;
    filter = filterInAddress();
    fill(card, gridFilters(filter, show), body);
    show({ page: filter.page });
  };
  follow();
  addEventListener("hashchange", follow);
  return section("mutants", "Which gate catches what?", null, card);
}

/** A row for each mutant's name: disagreements and problems first, and named ones before automatic ones. */
function gridRows() {
  const rows = [...mutantsByName].map(([name, mutants]) => {
    const [{ operator, class: faultClass }] = mutants;
    const differs = mutants.some((mutant) => mutant.differs);
    const rank = differs ? 0 : mutants.some((mutant) => mutant.verdict !== "pass") ? 1 : operator ? 3 : 2;
    return { name, mutants, differs, rank, kind: operator ?? faultClass };
  });
  return rows.sort((a, b) => a.rank - b.rank);
}

/** A word is sought in all that is known of the mutant, but `file:line` must be its very line. */
function hasWord(mutant, word) {
  const { name, about, operator, sites, outcome, reason, gate } = mutant;
  const places = sites.map(({ file, line }) => `${file}:${line}`.toLowerCase());
  mutant.words ??= [name, about, operator, mutant.class, mutant.function, outcome, reason, gate.name]
    .join(" ")
    .toLowerCase();
  return mutant.words.includes(word) || places.some((it) => (/:\d+$/.test(word) ? it.endsWith(word) : it.includes(word)));
}

function matches(mutant, words, filter) {
  return (
    words.every((word) => !word || hasWord(mutant, word)) &&
    (!filter.under || mutant.gate.name === filter.under) &&
    (!filter.kind || (filter.kind === "automatic") === (mutant.operator != null)) &&
    (!filter.outcomes.length || filter.outcomes.includes(mutant.outcome)) &&
    (!filter.differs || mutant.differs)
  );
}

function gridFilters(filter, show) {
  const toggle = (content, isOn, change) =>
    h(
      "button.chip",
      {
        "aria-pressed": String(isOn),
        onclick: ({ currentTarget: chip }) => {
          const pressed = chip.getAttribute("aria-pressed") !== "true";
          chip.setAttribute("aria-pressed", pressed);
          change(pressed);
        },
      },
      content,
    );
  const choice = (key, all, options) =>
    h(
      "select",
      { id: `${key}-filter`, "aria-label": all, onchange: (event) => show({ [key]: event.target.value }) },
      h("option", { value: "" }, all),
      options.map((option) => h("option", { value: option, selected: option === filter[key] }, option)),
    );
  const outcomes = [...new Set(allMutants.map((mutant) => mutant.outcome))].sort(bySeverity);
  return h(
    "div.filters",
    { role: "search" },
    h("input", {
      id: "search",
      type: "search",
      value: filter.text,
      placeholder: "Name, gate, outcome or file:line   /",
      "aria-label": "Search mutants",
      oninput: (event) => show({ text: event.target.value }),
    }),
    gatesByName.size > 1 && choice("under", "All gates", [...gatesByName.keys()]),
    run.score && choice("kind", "Named and automatic", ["named", "automatic"]),
    h(
      "div.chips",
      outcomes.map((outcome) => {
        const others = () => filter.outcomes.filter((other) => other !== outcome);
        return toggle([glyph(outcome), outcome], filter.outcomes.includes(outcome), (isOn) =>
          show({ outcomes: isOn ? [...others(), outcome] : others() }),
        );
      }),
      allMutants.some((mutant) => mutant.differs) &&
        toggle("≠ devices disagree", filter.differs, (differs) => show({ differs })),
    ),
  );
}

function gridPage(rows, filter, show) {
  const used = new Set(rows.flatMap((row) => row.mutants.map((mutant) => mutant.gate.name)));
  const wanted = (gate) =>
    filter.under ? gate.name === filter.under : used.has(gate.name) || rows.length === mutantsByName.size;
  const order = [...gatesByName.keys()];
  const columns = run.gates
    .filter(wanted)
    .sort((a, b) => a.device - b.device || order.indexOf(a.name) - order.indexOf(b.name));
  const first = filter.page * PAGE;
  const page = rows.slice(first, first + PAGE);
  const turn = (id, label, by, possible) =>
    h(
      "button",
      {
        id,
        disabled: !possible,
        onclick: () => {
          show({ page: filter.page + by });
          (document.querySelector(`#${id}:enabled`) ?? document.querySelector(".pager :enabled")).focus();
        },
      },
      label,
    );
  return [
    columns.length > 0 && h("div.scroll.tall", gridTable(page, columns)),
    h(
      "div.pager",
      h(
        "span",
        { role: "status" },
        rows.length > PAGE ? `${first + 1} to ${first + page.length} of ` : "",
        count(rows.length, "mutant"),
      ),
      rows.length > PAGE && [
        turn("previous", "← Previous", -1, first > 0),
        turn("next", "Next →", 1, first + PAGE < rows.length),
      ],
    ),
  ];
}

function gridTable(rows, columns) {
  const roomy = columns.length <= ROOMY_COLUMNS;
  const edge = (index) => (columns[index].device !== columns[index - 1]?.device ? ".edge" : "");
  const cell = (word, label, open, ratio, differs) =>
    h(
      `button.cell.${LOOKS[word][0]}${differs ? ".differs" : ""}`,
      { title: label, "aria-label": label, onclick: open },
      glyph(word),
      roomy && [word, h("small", ratio)],
    );
  const baselines = h(
    "tr.baselines",
    h("th", { scope: "row" }, "baseline"),
    columns.map((gate, index) => {
      const { status, ratio } = gate.baseline;
      const differs = gatesByName.get(gate.name).some((twin) => twin.baseline.status !== status);
      return h(
        `td${edge(index)}`,
        cell(status, `baseline of ${gateTitle(gate)}: ${status}`, () => openGate(gate), times(ratio), differs),
      );
    }),
  );
  const lines = rows.map((row) =>
    h(
      `tr${row.differs ? ".differs" : ""}`,
      h(
        "th",
        { scope: "row", title: row.name },
        h(
          "div",
          h("span.name", row.name),
          row.differs ? h("span.badge.differs", "≠ differs") : row.kind && h("small", row.kind),
        ),
      ),
      columns.map((gate, index) => {
        const mutant = row.mutants.find((mutant) => mutant.gate === gate);
        return h(
          `td${edge(index)}`,
          mutant &&
            cell(
              mutant.outcome,
              describe(mutant),
              () => openMutant(mutant),
              times(mutant.ratio) || mutant.reason,
              mutant.differs,
            ),
        );
      }),
    ),
  );
  arrowKeys([baselines, ...lines].map((line) => [...line.querySelectorAll("button")]));
  const devices = [...groupBy(columns, (gate) => run.devices[gate.device])];
  return h(
    `table.grid${roomy ? "" : ".compact"}`,
    h(
      "thead",
      severalDevices &&
        h(
          "tr.devices",
          h("td"),
          devices.map(([device, { length }]) =>
            h(
              "th.edge",
              { scope: "colgroup", colspan: length, title: device.name },
              device.kind,
              h("small", ` ${device.name}`),
            ),
          ),
        ),
      h(
        "tr",
        h("td"),
        columns.map((gate, index) => h(`th${edge(index)}`, { scope: "col", title: gate.name }, h("span", gate.name))),
      ),
    ),
    h("tbody", baselines, lines),
  );
}
