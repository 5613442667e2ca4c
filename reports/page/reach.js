// Which functions production runs, and which only tests do.

function reachSection() {
  const { headings, rows } = run.reach;
  const look = (by) => (by === "production" ? "pass" : by === "nothing" ? "not-run" : by === "tests only" ? "blind" : "waived");
  const row = ([name, where, by, tests]) =>
    h("tr", h("td", h("code", name)), h("td", where), h("td", badge(look(by), by)), h("td", tests));
  const listing = table(headings, []);
  const [, more] = someOf(listing.querySelector("tbody"), rows, row, 100);
  return section(
    "reach",
    "Reach",
    "A function that only tests run is tested, but does nothing for users. Call it from production, delete it, or allow it with a reason.",
    h("div.card", listing, more),
  );
}
