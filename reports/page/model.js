// The run, and the few things that several sections derive from it.

const run = JSON.parse(document.getElementById("data").textContent);

/** Each outcome or status has a tone and a shape, so that none depends on colour. Worst first. */
const LOOKS = {
  "false-alarm": ["bad", "‼"],
  red: ["bad", "✕"],
  missed: ["bad", "✕"],
  blind: ["bad", "✕"],
  uncovered: ["bad", "∅"],
  stale: ["warn", "!"],
  unviable: ["warn", "!"],
  "not-built": ["warn", "!"],
  incomplete: ["warn", "!"],
  empty: ["warn", "!"],
  "not-run": ["quiet", "–"],
  waived: ["info", "W"],
  caught: ["good", "✓"],
  green: ["good", "✓"],
  pass: ["good", "✓"],
  harmless: ["info", "○"],
  equivalent: ["quiet", "="],
};
const SEVERITY = Object.keys(LOOKS);
const bySeverity = (a, b) => SEVERITY.indexOf(a) - SEVERITY.indexOf(b);

const glyph = (word) => h(`span.glyph.${LOOKS[word][0]}`, { "aria-hidden": "true" }, LOOKS[word][1]);
const badge = (word, label = word) => h(`span.badge.${LOOKS[word][0]}`, glyph(word), label);
const tag = (text) => h("span.tag", text);

const severalDevices = run.devices.length > 1;
const gateTitle = (gate) => (severalDevices ? `${gate.name} on ${gate.deviceLabel}` : gate.name);

for (const gate of run.gates) {
  for (const mutant of gate.mutants) mutant.gate = gate;
}
const allMutants = run.gates.flatMap((gate) => gate.mutants);
const gatesByName = groupBy(run.gates, (gate) => gate.name);
const mutantsByName = groupBy(allMutants, (mutant) => mutant.name);

/** The same mutant under the same gate, on every device. */
const twins = (mutant) => mutantsByName.get(mutant.name).filter((other) => other.gate.name === mutant.gate.name);

const mutantUnder = (gate, name) => mutantsByName.get(name)?.find((mutant) => mutant.gate === gate);
const withGate = (mutant) => `${mutant.name} in ${gateTitle(mutant.gate)}`;

for (const { label, gate, names } of run.findings) {
  if (label === "differs") for (const twin of twins(mutantUnder(run.gates[gate], names[0]))) twin.differs = true;
}

const describe = (mutant) =>
  `${withGate(mutant)}: ${mutant.outcome} ${times(mutant.ratio)}`.trim();
