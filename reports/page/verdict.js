// The first screen: can I trust these gates?

function verdictSection() {
  const answers = {
    // Green alone earns no yes: a gate has to have caught something, and not only in a sample.
    pass: run.sample ? "So far" : run.tally.outcomes.caught || run.isJudged ? "Yes" : "Green",
    blind: "No",
    red: "No",
    incomplete: "Not yet",
    empty: "Not yet",
  };
  const tone = run.verdict === "pass" && answers.pass !== "Yes" ? "quiet" : LOOKS[run.verdict][0];
  const question = run.isJudged
    ? "Is this kernel right?"
    : `Can I trust ${gatesByName.size === 1 ? "this gate" : "these gates"}?`;
  const fact = (label, value) => value && h("div", h("dt", label), h("dd", value));
  const commits = (run.commit ?? "unknown").split(" + ");
  const started = new Date(run.started * 1000).toJSON();
  return h(
    "section",
    { id: "verdict", "aria-labelledby": "headline" },
    h(
      `div.hero.${tone}`,
      h(
        "div.answer",
        glyph(run.verdict),
        h(
          "div",
          h("p.eyebrow", question),
          h("h1", { id: "headline" }, h("b", `${answers[run.verdict]}.`), " ", run.headline),
        ),
      ),
      figures(),
      h(
        "dl.facts",
        run.devices.map((device) => fact(device.kind, [device.name, device.arch].filter(Boolean).join(", "))),
        fact(commits.length > 1 ? `${commits.length} commits merged` : "commit", commits.map(commitView)),
        run.started > 0 && started && fact("started", `${started.slice(0, 16).replace("T", " ")} UTC`),
        run.seconds > 0 && fact("took", duration(run.seconds)),
        fact("exit", `${run.exitCode} (${run.verdict})`),
      ),
    ),
    h(
      "div.findings",
      run.changes.length > 0 && changesCard(),
      findingsCard(
        "untested",
        "Did not run",
        run.findings.filter((f) => f.untested),
        "Everything selected was run.",
      ),
      findingsCard(
        "attention",
        "Needs attention",
        run.findings.filter((f) => !f.untested),
        "Nothing is blind or red.",
      ),
      run.regressions &&
        findingsCard(
          "worse",
          `Worse since ${run.earlierCommit?.slice(0, 12) ?? "the earlier run"}`,
          run.regressions,
          "No gate got blunter, and no mutant is newly missed.",
        ),
    ),
  );
}

function commitView(commit, index) {
  const [, name, isDirty] = /^([^]*?)(-dirty)?$/.exec(commit);
  return [
    index > 0 && ", ",
    h("code", name.replace(/([0-9a-f]{12})[0-9a-f]+/, "$1")),
    isDirty && [" ", h("span.badge.warn", "with uncommitted edits")],
  ];
}

function figures() {
  const gates = run.gates.filter((gate) => gate.counts);
  const [results, noun] = run.isJudged
    ? [run.gates[0].baseline.cases, "cases"]
    : [gates.map((gate) => gate.baseline), "baselines"];
  const n = (outcome) => run.tally.outcomes[outcome] ?? 0;
  const escaped = n("missed") + n("uncovered");
  const floors = gates.flatMap((gate) => gate.floor ?? []).sort((a, b) => b.value - a.value);
  const figure = (value, of, label) =>
    h(
      "div",
      h("dt", label),
      h("dd", value.toLocaleString("en"), of != null && h("small", ` / ${of.toLocaleString("en")}`)),
    );
  return h(
    "dl.figures",
    figure(results.filter((it) => it.status === "green").length, results.length, `${noun} green`),
    allMutants.length > 0 && figure(n("caught"), n("caught") + escaped, "mutants caught"),
    floors.length > 0 && figure(floors[0].text, null, floors.length > 1 ? "highest floor" : "floor"),
  );
}

function findingsCard(id, title, findings, allClear) {
  const { size } = new Set(findings.flatMap((finding) => finding.names));
  return h(
    `div.card${findings.length ? "" : ".clear"}`,
    { id },
    h("h2", title, size > 0 && h("span.count", count(size, "mutant"))),
    findings.length ? someOf(h("ul.items"), findings, findingItem, 4) : h("p", allClear),
  );
}

function findingItem(finding) {
  const gate = run.gates[finding.gate];
  const look =
    finding.label in LOOKS && !finding.untested
      ? finding.label
      : finding.verdict === "pass"
        ? "not-run"
        : finding.verdict;
  const label = finding.label === "differs" ? h("span.badge.differs", "≠ differs") : badge(look, finding.label);
  const subject = gate && [
    finding.names.length === 1 ? [h("b", finding.names[0]), ` in ${gateTitle(gate)}`] : h("b", gateTitle(gate)),
    !gate.counts && [" ", tag(gate.control ? "control, not in the verdict" : "left out here")],
  ];
  const content = [label, h("span", subject ?? h("b", "This run"), h("span.text", sentence(finding.text)))];
  return h(
    "li",
    gate ? h("button.item", { onclick: () => openFinding(gate, finding.names) }, content) : h("div.item", content),
  );
}
